#!lua flags=no-writes
-- Reads one page of a long job's hash. ARGV: the jid and a cursor.
-- Returns the next cursor ("0" at the end), and the names and values as HSCAN does.
--include lib/start

local cursor, entries, bytes = ARGV[2], {}, 0
-- One step's result may be as large as a payload, so it asks for as few at a time as it can.
for _ = 1, 1000 do
  local reply = call("HSCAN", key.state .. ARGV[1], cursor, "COUNT", 1)
  cursor = reply[1]
  for _, part in ipairs(reply[2]) do entries[#entries + 1], bytes = part, bytes + #part end
  if cursor == "0" or bytes > 1e6 then break end
end
return { cursor, entries }
