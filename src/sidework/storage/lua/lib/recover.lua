-- Detects dead workers and requeues their jobs. Every worker checks the others, so recovery needs
-- no process of its own. A recovered worker has no claims, so its late calls do nothing.
--
-- A job that keeps crashing its workers takes this path:
-- 1. Each crash adds one to its "crashes" field, in `requeue_claim`.
-- 2. At three crashes, `moves.requeue` quarantines it, and a supervisor starts an isolated worker,
--    which runs one job at a time.
-- 3. If that worker dies too, the job is requeued with a recorded failure.
-- 4. The next worker raises WorkerLost in place of running it (worker/executor.py). That error is
--    never retried (core/retry.py), so the job's hooks run and it moves to `dead`.
-- 5. If merely loading the job kills workers, `unloadable_to_dead` moves it there without one.
local budget = require("lib/budget")
local claims = require("lib/claims")
local clock = require("lib/clock")
local moves = require("lib/moves")
local payload = require("lib/payload")
local wakeup_list = require("lib/wakeup_list")

-- The seconds without a heartbeat after which a worker is considered dead.
local DISCONNECTED_TIMEOUT = 5 -- If its presence connection is closed.
local LEASE = 30 -- If it is still open: the worker is frozen, or the network has failed.

local GRACE = 10 -- The seconds that workers get to reconnect after Redis was unavailable.

-- A recorded failure is the payload's "verdict" field. The next worker to claim the job handles it
-- as a failed attempt, and does not run the job.
local CRASH_FAILURE = '{"kind":"crash"}'
-- After this many crashes, a job with a recorded failure is killing workers as they load it.
local UNLOADABLE_AFTER = 6

local CLAIM_COST = 4000 -- The budget for requeuing one job.
local MAX_CRASHED_LISTED = 100

-- Moves a job to `dead` as a worker would for its recorded failure, but runs no hooks.
local function unloadable_to_dead(raw)
  local message = "No worker could load this job of " .. #raw .. " bytes. "
    .. "Give the workers more memory."
  local label = ',"verdict":'
  local first, last = payload.locate(raw, "verdict")
  if raw:sub(first - #label, first - 1) == label then
    raw = raw:sub(1, first - #label - 1) .. raw:sub(last + 1)
  end
  local fields = {
    { "crashes", 0 },
    { "error_class", '"sidework.WorkerLost"' },
    { "error_message", cjson.encode(message) },
    { "failed_at", clock.format(clock.now()) },
    { "retry_count", payload.get(raw, "retry_count", "number") or 0 },
  }
  local added = {} -- New fields are added together, because each change copies the payload.
  for _, field in ipairs(fields) do
    local name, json = unpack(field)
    if payload.locate(raw, name) then
      raw = payload.set(raw, name, json)
    else
      added[#added + 1] = ',"' .. name .. '":' .. json
    end
  end
  moves.to_dead(raw:sub(1, payload.closing_brace(raw) - 1) .. table.concat(added) .. "}")
end

-- Ends a claim by requeuing its job, and returns the payload. `failure` is true to count a crash,
-- or the JSON of a failure to record. `isolated` says that the worker ran only this job, so that
-- a crash is certainly this job's fault.
local function requeue_claim(hash, number, queues, failure, isolated)
  local raw = claims.get(hash, number)
  budget.spend(#raw + CLAIM_COST)
  -- A cancelled job ends here, and a long recorded failure would hide its "cancelled" field.
  if payload.is_cancelled(raw) then failure = false end

  local crashes = 0
  if type(failure) == "string" then
    raw = payload.set(raw, "verdict", failure)
  elseif failure then
    crashes = (payload.get(raw, "crashes", "number") or 0) + 1
  end

  if crashes >= UNLOADABLE_AFTER and payload.is_job(raw) and payload.get(raw, "verdict", "table")
  then
    unloadable_to_dead(raw)
  else
    if crashes > 0 then raw = payload.set(raw, "crashes", crashes) end
    if crashes > 0 and isolated then raw = payload.set(raw, "verdict", CRASH_FAILURE) end
    moves.requeue(claims.queue_of(number, queues), raw)
  end
  claims.delete(hash, number)
  return raw
end

local function delete_worker(identity)
  local process = key.process .. identity
  call("UNLINK", key.worker .. identity, process, process .. ":work", process .. ":workers",
    process .. "-signals")
  call("ZREM", key.workers, identity)
  try("SREM", key.processes, identity)
end

-- Ends a worker's session, requeues its jobs while the budget lasts, and then deletes the worker.
--
-- `failures` has a `failure` for `requeue_claim` by claim number, and under "rest" for the other
-- claims. If it is nil, every job counts a crash, unless the worker was stopping. Returns:
--   identity
--   crashed   { name, jid } for the first of the jobs that count a crash or a failure
--   requeued  the number of jobs
--   done      false if another call must do the rest
local function release_worker(identity, failures)
  local hash = key.worker .. identity
  local queues, stopping, isolated = unpack(call("HMGET", hash, "queues", "stopping", "alone"))
  queues, stopping, isolated = cjson.decode(queues or "[]"), stopping == "1", isolated == "1"
  local numbers = claims.numbers(hash)
  call("HDEL", hash, "session")

  local crashed, requeued = {}, 0
  for i = #numbers, 1, -1 do -- Newest first, so that the oldest ends up at the front.
    if not budget.remains() then break end
    local failure = not stopping
    if failures then failure = failures[string.format("%d", numbers[i])] or failures.rest end
    local raw = requeue_claim(hash, numbers[i], queues, failure, isolated)
    if failure and #crashed < MAX_CRASHED_LISTED then
      local name = payload.get(raw, "class", "string")
      crashed[#crashed + 1] = { name or "?", payload.jid(raw) or "?" }
    end
    requeued = requeued + 1
  end
  if requeued > 0 and not stopping then try("INCRBY", key.stat .. "recovered", requeued) end
  wakeup_list.drain_all(queues, #queues)

  local done = budget.remains()
  if done then
    delete_worker(identity)
    budget.spend(5 * CLAIM_COST + 200 * #queues)
  end
  return { identity = identity, crashed = crashed, requeued = requeued, done = done }
end

local function is_connected(identity)
  return try("PUBSUB", "SHARDNUMSUB", key.presence .. identity)[2] ~= 0
end

-- Releases the dead workers, during a heartbeat of the worker with this hash. Returns the result
-- of `release_worker` for each.
local function release_dead_workers(hash)
  local now = clock.now()
  local last_heartbeat, grace_ends = unpack(call("HMGET", hash, "ticked", "judges_from"))
  call("HSET", hash, "ticked", clock.format(now))
  -- If this worker has missed heartbeats too, Redis may have been down, and the others may be well.
  if now - last_heartbeat > DISCONNECTED_TIMEOUT - 1 then
    grace_ends = now + GRACE
    call("HSET", hash, "judges_from", clock.format(grace_ends))
  end
  if now < tonumber(grace_ends) then return {} end

  local recoveries = {}
  local silent = call("ZRANGE", key.workers, "-inf", now - DISCONNECTED_TIMEOUT, "BYSCORE",
    "LIMIT", 0, 1000, "WITHSCORES")
  for i = 1, #silent, 2 do
    local identity, silent_for = silent[i], now - silent[i + 1]
    if budget.remains() and (silent_for > LEASE or not is_connected(identity)) then
      recoveries[#recoveries + 1] = release_worker(identity)
    end
  end
  return recoveries
end

-- Returns whether a worker with claims has disconnected, so that its jobs may soon be requeued.
local function any_disconnected_with_claims()
  for _, identity in ipairs(call("ZRANGE", key.workers, 0, 999)) do
    if not is_connected(identity) and claims.any(key.worker .. identity) then return true end
  end
  return false
end

return {
  requeue_claim = requeue_claim,
  release_worker = release_worker,
  release_dead_workers = release_dead_workers,
  any_disconnected_with_claims = any_disconnected_with_claims,
}
