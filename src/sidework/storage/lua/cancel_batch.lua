#!lua flags=allow-oom
-- Cancels the jobs in one page of a location that a feature would drop when they were claimed,
-- such as the members of a cancelled batch.
--
-- ARGV: the location's type, its key, a cursor.
-- Reply: the next cursor.
local cancel = require("lib/cancel")
local events = require("lib/events")
local scan = require("lib/scan")
local ties = require("lib/ties")

local key_type, location, cursor = unpack(ARGV)

local next_cursor, raws, positions = scan.page(key_type, location, cursor, 250)
for i, raw in ipairs(raws) do
  local job = ties.parse(raw)
  if job and events.query(job, "should_drop") then cancel(key_type, location, raw, positions[i]) end
end
return next_cursor
