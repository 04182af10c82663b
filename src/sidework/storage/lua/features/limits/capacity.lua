-- A limit's size, its recent starts, and when it has room for another job.
local budget = require("lib/budget")
local clock = require("lib/clock")

-- A limit that no worker has published for this many seconds no longer applies.
local LEASE = 120
-- The longest time between checks of a limit with waiting jobs. It may be raised or removed.
local CHECK_INTERVAL = 60

local sizes = {} -- A cache, by name and by id.

-- Stores a worker's sizes, which are "COUNT PERIOD" by name, and renews their leases.
local function publish(published)
  local fields, lease_ends = {}, math.floor(clock.now() + LEASE)
  for name, size in pairs(published) do
    fields[#fields + 1] = name
    fields[#fields + 1] = size .. " " .. lease_ends
  end
  require("lib/call_in_parts")("HSET", key.limits, fields)
  sizes = {}
end

local function read_size(name)
  local stored = call("HGET", key.limits, name) or ""
  local count, period, lease_ends = stored:match("(%S+) (%S+) (%S+)")
  if not count then return false end
  if tonumber(lease_ends) < clock.now() then
    call("HDEL", key.limits, name)
    return false
  end
  return { count = tonumber(count), period = tonumber(period) }
end

-- Returns { count, period }, where the period of a concurrency limit is 0. Returns false if no
-- worker has the limit.
local function size_of(id)
  if sizes[id] == nil then
    local name = string.match(id, "^[^|]*")
    if sizes[name] == nil then sizes[name] = read_size(name) end
    sizes[id] = sizes[name]
  end
  return sizes[id]
end

local function is_rate(id)
  local size = size_of(id)
  return size and size.period > 0
end

-- A start is stored as "TIME JID", in a list with the latest first.
local function time_of(start)
  return tonumber(start:match("^%S+"))
end

-- Returns when the limit has room for one more job, which is in the past if it has room now.
-- If that depends on a holder, returns when to check again.
local function room_at(id)
  local size = size_of(id)
  if not size then return 0 end
  local unheld = size.count - call("SCARD", key.holders .. id)
  if unheld <= 0 then return clock.now() + CHECK_INTERVAL end
  if size.period == 0 then return 0 end
  -- A rate limit is a sliding window: it has room once fewer than `unheld` starts are in it.
  local start = call("LINDEX", key.starts .. id, unheld - 1)
  return start and time_of(start) + size.period or 0
end

local expiry_renewed = {} -- By id.

local function record_start(id, jid)
  local starts, size = key.starts .. id, size_of(id)
  if call("LPUSH", starts, clock.format(clock.now()) .. " " .. jid) > size.count then
    call("LTRIM", starts, 0, size.count - 1)
  end
  if expiry_renewed[id] then return end
  expiry_renewed[id] = true
  call("PERSIST", starts) -- Release 0.1.0 sets a TTL on it.
  require("lib/expiry").delete_later(starts, size.period)
end

-- Returns a job's start, if it is among the latest hundred.
local function find_start(id, jid)
  local starts, suffix = call("LRANGE", key.starts .. id, 0, 99), " " .. jid
  budget.spend(100 * #starts)
  for _, start in ipairs(starts) do
    if start:find(suffix, -#suffix, true) then return start end
  end
  return nil
end

local function remove_start(id, start)
  call("LREM", key.starts .. id, 1, start)
end

-- Returns the number of starts in the last `period` seconds, by bisection.
local function count_starts(id, period)
  local starts = key.starts .. id
  local low, high = 0, call("LLEN", starts)
  while low < high do
    local middle = math.floor((low + high) / 2)
    if time_of(call("LINDEX", starts, middle)) + period > clock.now() then
      low = middle + 1
    else
      high = middle
    end
  end
  return low
end

return {
  CHECK_INTERVAL = CHECK_INTERVAL,
  publish = publish,
  size_of = size_of,
  is_rate = is_rate,
  room_at = room_at,
  record_start = record_start,
  find_start = find_start,
  remove_start = remove_start,
  count_starts = count_starts,
}
