-- Positions in a queue, as depths: the next job to run is at 0. Claims and give-backs shift them between calls.
--include lib/base

local SLACK = 10000 -- how much deeper a job may have got

-- Where a payload is now that was at `depth`, or nil.
local function seek(place, raw, depth)
  if call("LINDEX", place, -depth - 1) == raw then return depth end
  local length = call("LLEN", place)
  local index = call("LPOS", place, raw, "RANK", depth * 2 < length and -1 or 1, "MAXLEN",
    math.min(depth, math.max(length - depth, 0) + 10 * SLACK) + SLACK)
  return index and length - 1 - index or nil
end

-- The payloads from `depth` on, the nearest to the front first.
local function from_depth(place, depth, count)
  local raws, turned = call("LRANGE", place, -depth - count, -depth - 1), {}
  for i = #raws, 1, -1 do turned[#turned + 1] = raws[i] end
  return turned
end
