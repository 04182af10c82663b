#!lua flags=allow-oom
-- Sends a batch a command that adds no job. Unlike push.lua, this works on a full server.
-- It is safe to send twice.
--
-- ARGV: the command as JSON (see features/batches/commands.lua).
-- Reply: { code, detail } if it is rejected, or nil.
local events = require("lib/events")

local rejection = events.dispatch("batch", "on_command", cjson.decode(ARGV[1]), {})
return rejection and { rejection.code, rejection.detail }
