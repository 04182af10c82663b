#!lua flags=no-writes
-- Reads how full some limits are.
--
-- ARGV: for each limit, its id ("name|key") and its period in seconds.
-- Reply: { used, waiting } for each limit.
local budget = require("lib/budget")
local capacity = require("features/limits/capacity")
local ties = require("lib/ties")
local waitlist = require("features/limits/waitlist")

-- Returns how many jobs wait in a wait group behind this one.
local function count_behind(seq)
  local raw = call("HGET", key.waiting, seq) or ""
  local job = ties.parse(raw)
  budget.spend(#raw + 500)
  local tie = job and job.ties.limit
  local group = waitlist.group_key(tie and tie.of or {})
  if call("ZRANK", group, seq) ~= 0 then return 0 end
  return call("ZCARD", group) - 1
end

-- Only the first job of a wait group is in a wait list. The others are counted for the list's
-- first hundred jobs, while the budget lasts, so the count can be too low.
local function count_waiting(id)
  local count = call("ZCARD", key.wait_list .. id)
  if not budget.remains() then return count end
  for _, seq in ipairs(call("ZRANGE", key.wait_list .. id, 0, 99)) do
    count = count + count_behind(seq)
    if not budget.remains() then break end
  end
  return count
end

local reply = {}
for at = 1, #ARGV, 2 do
  local id, period = ARGV[at], tonumber(ARGV[at + 1])
  local used = call("SCARD", key.holders .. id) + capacity.count_starts(id, period)
  reply[#reply + 1] = { used, count_waiting(id) }
end
return reply
