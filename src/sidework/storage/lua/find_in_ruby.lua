#!lua flags=no-writes
-- Looks for a job in one page of a Sidekiq process's work. ARGV: the jid, the hash and a cursor.
-- Returns the next cursor, and 1 if the job was there.
--include lib/base

local jid, cursor, found = ARGV[1], ARGV[3], false
in_chunks(1000, function(count)
  local reply = call("HSCAN", ARGV[2], cursor, "COUNT", count)
  cursor = reply[1]
  for i = 2, #reply[2], 2 do
    -- The payload is JSON text within the entry's JSON.
    found = found or string.find(reply[2][i], '\\"jid\\":\\"' .. jid .. '\\"', 1, true)
      or string.find(reply[2][i], '"jid":"' .. jid .. '"', 1, true)
  end
  return (found or cursor == "0") and {} or reply[2]
end)
return { cursor, found and 1 or 0 }
