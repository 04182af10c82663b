#!lua flags=allow-oom
-- Runs several writes that no job depends on. A write that Redis refuses is skipped.
--
-- ARGV and reply: see lib/pipeline.lua.
local pipeline = require("lib/pipeline")

return pipeline("")
