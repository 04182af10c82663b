#!lua flags=no-writes
-- Runs several reads. A key that another client has given the wrong type reads as missing.
--
-- ARGV and reply: see lib/pipeline.lua.
local pipeline = require("lib/pipeline")

return pipeline("WRONGTYPE")
