#!lua flags=allow-oom
-- Starts a worker's session: at boot, and whenever a reply may have been lost. From then on, calls
-- from earlier sessions are refused. Claims that the worker does not know of are requeued.
--
-- ARGV: JSON with:
--   worker, session, queues
--   held      the numbers of the claims that the worker knows of
--   stopping  whether it is shutting down, so that its death counts no crashes
--   isolated  whether it is isolated, to run quarantined jobs
--   grace     the seconds before it may consider other workers dead
--   count_crash  whether the unknown claims count a crash, because they exhausted its memory
-- Reply: nil if a later session exists. Otherwise JSON with:
--   now         Redis's time
--   lost        the numbers in `held` that are no longer the worker's
--   unfinished  whether to call again, to requeue the rest
local budget = require("lib/budget")
local claims = require("lib/claims")
local clock = require("lib/clock")
local json_reply = require("lib/json_reply")
local recover = require("lib/recover")
local wakeup_list = require("lib/wakeup_list")

local FORMAT = 1 -- The version of the layout of the keys.

local request = cjson.decode(ARGV[1])
local hash = key.worker .. request.worker
local now = clock.now()

local stored_format = tonumber(call("GET", key.format)) or FORMAT
if stored_format > FORMAT then
  return redis.error_reply("FORMAT a later sidework wrote this data, in format " .. stored_format)
end
if (tonumber(call("HGET", hash, "session")) or 0) > request.session then return nil end

call("SET", key.format, FORMAT)
call("ZADD", key.workers, now, request.worker)
call("HSET", hash,
  "session", request.session,
  "queues", cjson.encode(request.queues),
  "ticked", clock.format(now), -- Its last heartbeat.
  "stopping", request.stopping and 1 or 0,
  "alone", request.isolated and 1 or 0,
  "version", 2)
if request.grace > 0 or call("HEXISTS", hash, "judges_from") == 0 then
  call("HSET", hash, "judges_from", clock.format(now + request.grace))
end

local unconfirmed = {}
for _, number in ipairs(request.held) do unconfirmed[number] = true end
local numbers = claims.numbers(hash)
for i = #numbers, 1, -1 do -- Newest first, so that the oldest ends up at the front.
  local number = numbers[i]
  if unconfirmed[number] then
    unconfirmed[number] = nil
  elseif budget.remains() then
    recover.requeue_claim(hash, number, request.queues, request.count_crash, request.isolated)
  end
end
wakeup_list.drain_all(request.queues, #request.queues)

local lost = {}
for number in pairs(unconfirmed) do lost[#lost + 1] = string.format("%d", number) end
return json_reply({ now = clock.format(now), lost = lost, unfinished = not budget.remains() })
