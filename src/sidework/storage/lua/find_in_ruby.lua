#!lua flags=no-writes
-- Searches one page of a Sidekiq process's running jobs.
--
-- ARGV: jid, the key of the process's work hash, a cursor.
-- Reply: { next cursor, 1 if the job was found or else 0 }.
local scan = require("lib/scan")

local jid, hash, cursor = unpack(ARGV)

-- An entry is JSON that has the payload either as a string of JSON or as an object.
local function is_the_job(entry)
  return entry:find('\\"jid\\":\\"' .. jid .. '\\"', 1, true)
    or entry:find('"jid":"' .. jid .. '"', 1, true)
end

local found = false
scan.read_within_budget(1000, function(count)
  local entries
  cursor, entries = unpack(call("HSCAN", hash, cursor, "COUNT", count))
  for i = 2, #entries, 2 do found = found or is_the_job(entries[i]) end
  if found or cursor == "0" then return {} end
  return entries
end)
return { cursor, found and 1 or 0 }
