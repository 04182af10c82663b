#!lua flags=no-writes
-- Reads one page of one place, in order.
-- ARGV: the kind of place, its key, the page's size, a Position (see walk.py) as mark, skip and anchor,
-- and "1" to read a zset from its top.
-- Returns the skip as it really was, whether more follows, a hash's next cursor, the payloads and their marks.
--include lib/depths
--include lib/pages

local kind, place, size, mark, skip, anchor = ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4], tonumber(ARGV[5]), ARGV[6]
local raws, marks = {}, {}
if call("TYPE", place).ok ~= kind then return { 0, false, "", raws, marks } end

if kind == "hash" then
  local cursor, all_raws, all_marks = page(kind, place, mark == "" and "0" or mark, size)
  return { skip, cursor ~= "0", cursor, { unpack(all_raws, skip + 1) }, { unpack(all_marks, skip + 1) } }
end

if kind == "list" then
  -- If the anchor has been claimed, so has all that was in front of it.
  if anchor ~= "" then skip = (seek(place, anchor, skip - 1) or -1) + 1 end
  in_chunks(size, function(count)
    local chunk = from_depth(place, skip + #raws, count)
    for _, raw in ipairs(chunk) do raws[#raws + 1], marks[#raws + 1] = raw, skip + #raws end
    return chunk
  end, math.min(skip, call("LLEN", place) - skip))
  return { skip, skip + #raws < call("LLEN", place), "", raws, marks }
end

local downwards, rank = ARGV[7] == "1", 0
if mark ~= "" then
  skip = math.min(skip, call("ZCOUNT", place, mark, mark))
  rank = skip + call("ZCOUNT", place, downwards and "(" .. mark or "-inf", downwards and "+inf" or "(" .. mark)
end
in_chunks(size, function(count)
  local first = #raws + 1
  local reply = call(downwards and "ZREVRANGE" or "ZRANGE", place, rank + #raws, rank + #raws + count - 1, "WITHSCORES")
  for i = 1, #reply, 2 do raws[#raws + 1], marks[#raws + 1] = reply[i], reply[i + 1] end
  return { unpack(raws, first) }
end)
return { skip, rank + #raws < call("ZCARD", place), "", raws, marks }
