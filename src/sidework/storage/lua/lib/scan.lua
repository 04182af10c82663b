-- Reads a location (a list, sorted set or hash of jobs) a page at a time, while jobs come and go.
-- A job may be seen twice.
local budget = require("lib/budget")
local claims = require("lib/claims")

local DEEP = 8000 -- entries from the nearer end of a list

-- Calls read(count), which returns a list of payloads, until there are `limit`, or it returns too
-- few, or the budget is spent. Returns how many were read.
--
-- `count` is normally 1, because the only way to learn a payload's size is to read it. But each
-- read of a list first walks to its position, `depth` entries from the nearer end. So deep in a
-- list, `count` grows with the depth for as long as the payloads are small.
local function read_within_budget(limit, read, depth)
  local total, count, largest = 0, 1, 1
  while total < limit do
    local raws = read(count)
    for i = 1, #raws do
      budget.left = budget.left - #raws[i]
      if #raws[i] > largest then largest = #raws[i] end
    end
    total = total + #raws
    if #raws < count or budget.left <= 0 then break end
    if depth and depth > DEEP then
      count = math.ceil(math.min(count * 2, depth / DEEP, budget.left / largest, limit - total))
    end
  end
  return total
end

-- A list is read from the left. Between calls, a removal shifts the unread entries to the left,
-- and a requeue moves them away from the right end. So the cursor is "READ:UNREAD", which counts
-- from both ends, and the page starts at the earlier of the two. Pages also overlap, in case both
-- happen.
local function list_page(list, cursor, size)
  local length = tonumber(try("LLEN", list)) or 0
  local read, unread = cursor:match("^(%d+):(%d+)$")
  local start = read and math.max(0, math.min(tonumber(read), length - unread)) or 0

  local raws, indexes = {}, {}
  local total = read_within_budget(size, function(count)
    local chunk = try("LRANGE", list, start + #raws, start + #raws + count - 1)
    for _, raw in ipairs(chunk) do
      indexes[#raws + 1] = start + #raws
      raws[#raws + 1] = raw
    end
    return chunk
  end, math.min(start, length - start))

  if total == 0 or start + total >= length then return 0, raws, indexes end
  local next_start = start + total - math.floor(total / 8)
  return next_start .. ":" .. length - next_start, raws, indexes
end

-- Returns the next cursor (0 or "0" at the end), the payloads, and the position of each: its
-- index in a list, its score in a sorted set, or its field in a hash.
local function page(key_type, location, cursor, size)
  if key_type == "list" then return list_page(location, cursor, size) end
  local command = key_type == "zset" and "ZSCAN" or "HSCAN"
  local raws, positions, ended = {}, {}, false

  local function add(raw, position)
    raws[#raws + 1] = raw
    positions[#raws] = position
  end

  read_within_budget(size, function(count)
    local first = #raws + 1
    for _ = 1, 20 do -- A scan can return nothing before it has reached the end.
      if ended or raws[first] then break end
      local entries
      cursor, entries = unpack(call(command, location, cursor, "COUNT", count))
      ended = cursor == "0"
      for i = 1, #entries, 2 do
        if key_type == "zset" then
          add(entries[i], entries[i + 1])
        elseif tonumber(entries[i]) then -- The other fields of a hash are not jobs.
          add(claims.resolve(entries[i + 1]), entries[i])
        end
      end
    end
    return { unpack(raws, first) }
  end)
  return cursor, raws, positions
end

return { read_within_budget = read_within_budget, page = page }
