#!lua flags=no-writes
-- Reads one page of a location, in order.
--
-- ARGV: the location's type, its key, the page size, the three fields of a Cursor (see
--   storage/scan.py), and "1" to read a sorted set from its highest score.
-- Reply: a list, because JSON would copy the payloads:
--   1. skip       the number of jobs that were really skipped
--   2. more       whether more jobs follow
--   3. cursor     for a hash, the next cursor, and otherwise ""
--   4. payloads
--   5. positions  for each payload, its depth, score or field
local depth = require("lib/depth")
local scan = require("lib/scan")

local key_type, location, size = ARGV[1], ARGV[2], tonumber(ARGV[3])
local start, skip, anchor = ARGV[4], tonumber(ARGV[5]), ARGV[6]
local descending = ARGV[7] == "1"

-- Starts `skip` jobs after the cursor `start`.
local function read_hash()
  local cursor, raws, fields = scan.page("hash", location, start == "" and "0" or start, size)
  return { skip, cursor ~= "0", cursor, { unpack(raws, skip + 1) }, { unpack(fields, skip + 1) } }
end

-- Starts after the payload `anchor`, which was the last of `skip` jobs from the front.
local function read_list()
  if anchor ~= "" then
    -- If the anchor has been claimed, so have all the jobs in front of it.
    local anchor_depth = depth.find(location, anchor, skip - 1)
    skip = anchor_depth and anchor_depth + 1 or 0
  end
  local raws, depths, length = {}, {}, call("LLEN", location)
  scan.read_within_budget(size, function(count)
    local chunk = depth.read(location, skip + #raws, count)
    for _, raw in ipairs(chunk) do
      depths[#raws + 1] = skip + #raws
      raws[#raws + 1] = raw
    end
    return chunk
  end, math.min(skip, length - skip))
  return { skip, skip + #raws < length, "", raws, depths }
end

-- Starts after `skip` jobs with the score `start`.
local function read_sorted_set()
  local rank = 0
  if start ~= "" then
    skip = math.min(skip, call("ZCOUNT", location, start, start))
    if descending then
      rank = skip + call("ZCOUNT", location, "(" .. start, "+inf")
    else
      rank = skip + call("ZCOUNT", location, "-inf", "(" .. start)
    end
  end
  local command, raws, scores = descending and "ZREVRANGE" or "ZRANGE", {}, {}
  scan.read_within_budget(size, function(count)
    local read = #raws
    local entries = call(command, location, rank + read, rank + read + count - 1, "WITHSCORES")
    for i = 1, #entries, 2 do
      raws[#raws + 1] = entries[i]
      scores[#raws] = entries[i + 1]
    end
    return { unpack(raws, read + 1) }
  end)
  return { skip, rank + #raws < call("ZCARD", location), "", raws, scores }
end

if call("TYPE", location).ok ~= key_type then return { 0, false, "", {}, {} } end
if key_type == "hash" then return read_hash() end
if key_type == "list" then return read_list() end
return read_sorted_set()
