#!lua flags=allow-oom
-- The steps of cancelling a job. While the client searches for the job, an entry in `cancels`
-- makes any worker that claims it cancel it instead.
--
-- ARGV: producer id, serial number, jid, and then one of:
--   "begin"                           before the search
--   type, key, payload and position   when the job has been found in that location
--   "end"                             when it was not found
-- Reply: "cancelled", "stopping" if a worker is running the job, or nil if neither is known yet.
local cancel = require("lib/cancel")
local clock = require("lib/clock")
local debounce = require("features/unique/debounce")
local idempotent = require("lib/idempotent")
local schedule = require("lib/schedule")

local SEARCH_TIMEOUT = 3600 -- The seconds after which the entry of a dead client is removed.

local jid, step = ARGV[3], ARGV[4]

local function begin_search()
  local deadline = clock.now() + SEARCH_TIMEOUT
  call("HSET", key.cancels, jid, "")
  call("PERSIST", key.cancels) -- Release 0.1.0 sets a TTL on it, which lets Redis evict it.
  schedule.set_timer("cancel", jid, deadline)
  -- That release also neither sets nor handles these timers, so some entries may have none.
  local entries = call("HSCAN", key.cancels, 0, "COUNT", 20)[2]
  for i = 1, #entries, 2 do call("ZADD", key.timers, "NX", deadline, "cancel " .. entries[i]) end
end

local function end_search(outcome)
  call("HDEL", key.cancels, jid)
  schedule.clear_timer("cancel", jid)
  return outcome
end

return idempotent(function()
  local outcome = call("HGET", key.cancels, jid)
  if outcome and outcome ~= "" then return end_search(outcome) end -- A worker has claimed it.

  local debounced = debounce.find(jid)
  if debounced then return end_search(cancel("zset", key.schedule, debounced)) end

  if step == "begin" then return begin_search() end
  if step == "end" then return end_search(nil) end
  outcome = cancel(unpack(ARGV, 4))
  if not outcome then return nil end -- The job has moved, so the search goes on.
  return end_search(outcome)
end)
