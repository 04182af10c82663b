-- Finds jobs in a list by depth, which is the distance from the front: the next job to run is at
-- depth 0. Claims and requeues change a job's depth between calls.
local scan = require("lib/scan")

local MAX_REQUEUED = 10000 -- How much deeper a job may be than in the last call.
local MAX_CLAIMED = 3000 -- How many jobs workers are expected to claim between two calls.
local SLOW_LPOS = 50000 -- Beyond this depth, LPOS is slow, so nearby jobs are searched first.

-- Returns `count` payloads from `depth` on, the nearest to the front first.
local function read(list, depth, count)
  local raws, reversed = call("LRANGE", list, -depth - count, -depth - 1), {}
  for i = #raws, 1, -1 do reversed[#reversed + 1] = raws[i] end
  return reversed
end

-- Searches just in front of `depth`, which is where a job is after others have been claimed.
local function find_nearby(list, raw, depth, length)
  local found
  scan.read_within_budget(MAX_CLAIMED, function(count)
    depth = depth - count
    local raws = read(list, depth, count)
    for i = 1, #raws do
      if raws[i] == raw then found = depth + i - 1 end
    end
    return found and {} or raws
  end, math.min(depth, length - depth))
  return found
end

-- Returns the current depth of a payload that was at `depth`, or nil if it has left the list.
local function find(list, raw, depth)
  if call("LINDEX", list, -depth - 1) == raw then return depth end
  local length = call("LLEN", list)
  if depth > SLOW_LPOS and depth < length + MAX_CLAIMED then
    local found = find_nearby(list, raw, math.min(depth, length), length)
    if found then return found end
  end
  local direction = depth * 2 < length and -1 or 1
  local from_back = math.max(length - depth, 0) + 10 * MAX_REQUEUED
  local max_length = math.min(depth, from_back) + MAX_REQUEUED
  local index = call("LPOS", list, raw, "RANK", direction, "MAXLEN", max_length)
  return index and length - 1 - index or nil
end

return { read = read, find = find }
