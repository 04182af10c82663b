#!lua flags=allow-oom
-- Does all that a worker needs once a second, in one round trip: renews its lease, recovers dead
-- workers, promotes due jobs, and trims `dead`.
--
-- ARGV: JSON with:
--   worker, session, queues
--   watched              how many of the queues, from the first, have a blocking connection
--   wants_tokens         whether the worker needs wake-up tokens for the others
--   fields, work, ended  optional: see `process_info.publish`
--   features             optional: by kind, the argument for each feature's `on_heartbeat`
--   keep_dead, max_dead  the greatest age in seconds, and optionally number, of dead jobs
--   promotes             whether to promote due jobs
--   leaving              whether the worker exits when it has no more work
-- Reply: nil if the worker must register again. Otherwise JSON: HeartbeatReply in Python.
local budget = require("lib/budget")
local claims = require("lib/claims")
local clock = require("lib/clock")
local events = require("lib/events")
local expiry = require("lib/expiry")
local fetch = require("lib/fetch")
local json_reply = require("lib/json_reply")
local process_info = require("lib/process_info")
local promote = require("lib/promote")
local recover = require("lib/recover")
local ties = require("lib/ties")
local transitions = require("lib/transitions")
local wakeup_list = require("lib/wakeup_list")

local request = cjson.decode(ARGV[1])
local hash = key.worker .. request.worker

-- Deletes the dead jobs that are too old or too many, while the budget lasts.
local function trim_dead()
  local excess = tonumber(try("ZCOUNT", key.dead, "-inf", clock.now() - request.keep_dead))
  if not excess then return end
  if request.max_dead then excess = math.max(excess, call("ZCARD", key.dead) - request.max_dead) end
  while excess > 0 and budget.remains() do
    local raw = call("ZPOPMIN", key.dead)[1]
    transitions.emit(ties.parse(raw), "deleted")
    budget.spend(#raw + 500)
    excess = excess - 1
  end
end

local function count_quarantined()
  local lengths, total = fetch.lengths_of(request.queues, true), 0
  for _, length in ipairs(lengths) do total = total + length end
  return total
end

-- Returns the numbers of the worker's claims that have been cancelled and have not ended yet.
local function cancelled_claims()
  local numbers = {}
  for number in (call("HGET", hash, "cancelled") or ""):gmatch("%d+") do
    if call("HEXISTS", hash, number) == 1 then numbers[#numbers + 1] = number end
  end
  if #numbers == 0 then call("HDEL", hash, "cancelled") end
  return numbers
end

-- Returns whether a worker that is about to exit may still get jobs that are in no queue now. One
-- of its blocking connections may have just claimed one, or another worker may have just died.
local function expects_jobs()
  if not request.leaving then return false end
  return claims.any(hash) or recover.any_disconnected_with_claims()
end

if tonumber(call("HGET", hash, "session")) ~= request.session then return nil end

local reply = { now = clock.format(clock.now()) }
call("ZADD", key.workers, clock.now(), request.worker)
if request.fields then
  reply.signals = process_info.publish(request.worker, request.fields, request.work, request.ended)
end
-- The worker listens for this, so that it notices if its presence connection is silently dropped.
try("SPUBLISH", key.presence .. request.worker, "ping")

reply.recovered = recover.release_dead_workers(hash)
for _, kind in ipairs(events.kinds) do
  local config = request.features and request.features[kind]
  if config then events.dispatch(kind, "on_heartbeat", config) end
end
wakeup_list.drain_all(request.queues, request.watched)
trim_dead()
reply.unfinished = not budget.remains() -- Due jobs do not count, because promote.lua continues.

if request.promotes then reply.next_due = promote() end
expiry.delete_due(200)
if request.wants_tokens then call("SET", key.wakeup_tokens_wanted, 1, "EX", 10) end

reply.lengths, reply.paused = fetch.lengths_of(request.queues)
reply.quarantined = count_quarantined()
reply.cancelled = cancelled_claims()
reply.expects_jobs = expects_jobs()
reply.workers = call("ZCARD", key.workers)
reply.any_tied = call("EXISTS", key.tied) == 1
reply.shards = tonumber(call("GET", key.shards)) or 0
return json_reply(reply)
