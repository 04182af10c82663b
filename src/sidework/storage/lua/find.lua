#!lua flags=no-writes
-- Looks for a job by its id in one page of one place.
-- ARGV: the jid, the kind of place, its key, and a cursor; or for a zset, "around" and a score.
-- Returns the next cursor, and the payload and its mark if it was there.
--include lib/pages
--include lib/payload

local jid, kind, place = ARGV[1], ARGV[2], ARGV[3]
local cursor, raws, marks = 0, {}, {}
if ARGV[4] == "around" then
  local debounced, due = debounced_payload(jid)
  if debounced then return { 0, debounced, due } end
  local first = call("ZCOUNT", place, "-inf", "(" .. ARGV[5] - 1)
  local size = math.min(2000, call("ZCOUNT", place, ARGV[5] - 1, ARGV[5] + 2))
  in_chunks(size, function(count)
    local chunk = call("ZRANGE", place, first + #raws, first + #raws + count - 1)
    for _, raw in ipairs(chunk) do raws[#raws + 1] = raw end
    return chunk
  end)
else
  cursor, raws, marks = page(kind, place, ARGV[4], 2000)
end
for i, raw in ipairs(raws) do
  if find(raw, jid, 1, true) and field(raw, "jid", "string") == jid then
    return { 0, raw, marks[i] or call("ZSCORE", place, raw) }
  end
end
return { cursor }
