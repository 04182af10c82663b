#!lua flags=no-writes
-- Reads one page of a resumable job's saved cursors and steps.
--
-- ARGV: jid, cursor.
-- Reply: as for HSCAN, the next cursor ("0" at the end) and a list of names and values.

local MAX_BYTES = 1e6

local hash, cursor = key.checkpoint .. ARGV[1], ARGV[2]

local entries, bytes = {}, 0
for _ = 1, 1000 do
  -- A step's result can be as large as a payload, so this asks for one at a time.
  local found
  cursor, found = unpack(call("HSCAN", hash, cursor, "COUNT", 1))
  for _, text in ipairs(found) do
    entries[#entries + 1] = text
    bytes = bytes + #text
  end
  if cursor == "0" or bytes > MAX_BYTES then break end
end
return { cursor, entries }
