-- Positions in a queue, as depths: the next job to run is at 0. Claims and give-backs shift them between calls.
--include lib/base

local SLACK = 10000 -- how much deeper a job may have got
local NEAR, FAR = 3000, 50000 -- jobs: what workers claim between two calls, and a long walk for LPOS

-- The payloads from `depth` on, the nearest to the front first.
local function from_depth(place, depth, count)
  local raws, turned = call("LRANGE", place, -depth - count, -depth - 1), {}
  for i = #raws, 1, -1 do turned[#turned + 1] = raws[i] end
  return turned
end

-- Looks among the jobs just in front of `depth`, which is where claims take a job.
local function seek_near(place, raw, depth, length)
  local found
  in_chunks(NEAR, function(count)
    depth = depth - count
    local raws = from_depth(place, depth, count)
    for i = 1, #raws do
      if raws[i] == raw then found = depth + i - 1 end
    end
    return found and {} or raws
  end, math.min(depth, length - depth))
  return found
end

-- Where a payload is now that was at `depth`, or nil.
local function seek(place, raw, depth)
  if call("LINDEX", place, -depth - 1) == raw then return depth end
  local length = call("LLEN", place)
  local near = depth > FAR and depth < length + NEAR and seek_near(place, raw, math.min(depth, length), length)
  if near then return near end
  local index = call("LPOS", place, raw, "RANK", depth * 2 < length and -1 or 1, "MAXLEN",
    math.min(depth, math.max(length - depth, 0) + 10 * SLACK) + SLACK)
  return index and length - 1 - index or nil
end
