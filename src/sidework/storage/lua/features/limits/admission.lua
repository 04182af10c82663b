-- Makes jobs wait for their limits, and admits them in order when there is room.
-- features/limits.lua has a worked example: read that first.
--
-- A job with several limits normally starts only when all have room at once. So that it cannot
-- starve, after a few missed turns it reserves them one at a time.
local budget = require("lib/budget")
local capacity = require("features/limits/capacity")
local clock = require("lib/clock")
local holders = require("features/limits/holders")
local moves = require("lib/moves")
local payload = require("lib/payload")
local ties = require("lib/ties")
local transitions = require("lib/transitions")
local waitlist = require("features/limits/waitlist")

local MAX_MISSED_TURNS = 3
local TURN_COST = 6000 -- The budget for moving one job out of a wait list.

-- Returns whether a job of this rank must wait: the limit is full, or an earlier job waits for it.
local function is_blocking(id, job, rank)
  local is_taken = capacity.room_at(id) > clock.now() or waitlist.any_before(id, rank)
  return is_taken and not holders.has(id, job.jid)
end

-- Returns the first of these limits that the job must wait for, or nil.
local function first_blocking(job, ids, rank)
  for _, id in ipairs(ids) do
    if is_blocking(id, job, rank) then return id end
  end
  return nil
end

-- Limits with a key are reserved before those without, because they block fewer jobs. Rate limits
-- are reserved last, because an interrupted job still holds all its limits except those.
local function reservation_class(id)
  local class = capacity.is_rate(id) and 2 or 0
  local has_key = string.sub(id, -1) ~= "|"
  return has_key and class or class + 1
end

-- The order in which limits are reserved. A waiting job may hold only limits that come before the
-- one that it waits for, so two jobs cannot deadlock.
local function is_reserved_before(id, other_id)
  local class, other_class = reservation_class(id), reservation_class(other_id)
  if class ~= other_class then return class < other_class end
  return id < other_id
end

-- Puts a job that is in `waiting` into the wait list of the limit `id`, or into its wait group.
local function wait_for(job, ids, seq, id)
  if #ids > 1 then
    local holds_any = false
    for _, other in ipairs(ids) do
      if holders.has(other, job.jid) then
        if is_reserved_before(other, id) then
          holds_any = true
        else
          holders.remove(other, job.jid)
        end
      end
    end
    -- A job that holds a limit must not wait behind its group, which may be waiting for that limit.
    if not holds_any and not waitlist.join_group(ids, seq) then return end
  end
  local is_first = waitlist.add(id, seq)
  if is_first then
    require("features/limits/eviction")(id)
    waitlist.schedule_check(id)
  end
end

-- Moves a claimed job to `waiting`, because the limit `id` is blocking it.
local function start_waiting(job, ids, id)
  if payload.get(job.raw, "queue", "string") ~= job.queue then
    job.raw = payload.set(job.raw, "queue", cjson.encode(job.queue))
  end
  -- An interrupted job still holds some of its limits, so it goes ahead of those that need them.
  local was_interrupted = false
  if #ids > 1 then
    for _, other in ipairs(ids) do
      was_interrupted = was_interrupted or holders.has(other, job.jid)
    end
  end
  local seq = waitlist.store(job, was_interrupted)
  transitions.emit(job, "waiting")
  wait_for(job, ids, seq, id)
end

-- Reserves a job's limits in order. Returns the one that it must wait for, or nil if it has all.
local function reserve_in_order(job, ids, rank)
  -- An earlier job that waits for one of them may need the others too.
  for _, id in ipairs(ids) do
    if waitlist.any_before(id, rank) and not holders.has(id, job.jid) then return id end
  end
  local ordered = { unpack(ids) }
  table.sort(ordered, is_reserved_before)
  for _, id in ipairs(ordered) do
    if is_blocking(id, job, rank) then return id end
    if capacity.size_of(id) then holders.add(id, job.jid) end
  end
  return nil
end

-- Tries to admit the next job in a wait list, now that the limit has room. Returns the job if it
-- is admitted. The second result is true if the rest of the list should not be tried.
local function take_turn(id, seq, rank, is_deferred)
  local raw = call("HGET", key.waiting, seq) or ""
  local job = ties.parse(raw)
  budget.spend(2 * #raw + TURN_COST)
  waitlist.remove(id, seq)
  if not job then return nil end
  local ids = job.ties.limit.of
  job.seq, job.queue = seq, payload.queue(raw)

  if not is_deferred and not waitlist.is_served(job.queue) then
    waitlist.defer(id, seq, job.queue)
    waitlist.leave_group(ids, seq, id)
    for _, held in ipairs(ids) do holders.remove(held, job.jid) end
    return nil
  end

  local blocking = #ids > 1 and first_blocking(job, ids, rank)
  if blocking and waitlist.is_unserved_rank(rank) then
    -- Only jobs of unserved queues are left. If they all followed this one, they would change
    -- lists each time a different limit was full.
    waitlist.defer(blocking, seq, job.queue)
    waitlist.schedule_check(blocking)
    return nil, true
  end
  if blocking and call("HINCRBY", key.missed_turns, job.jid, 1) > MAX_MISSED_TURNS then
    blocking = reserve_in_order(job, ids, rank)
  end
  if blocking then
    wait_for(job, ids, seq, blocking)
    return nil
  end

  -- A limit that no worker has gets no holders, so it applies to the job again if workers return.
  for _, other in ipairs(ids) do
    if capacity.size_of(other) then holders.add(other, job.jid) end
  end
  waitlist.leave_group(ids, seq, id)
  if is_deferred then -- It may have left other deferred jobs behind in those lists.
    for _, other in ipairs(ids) do
      if other ~= id then waitlist.schedule_check(other) end
    end
  end
  return job
end

local admitting = false

-- Returns whether admitted jobs are being moved to their queues.
local function is_admitting()
  return admitting
end

-- Admits waiting jobs while the limit has room and the budget lasts. The limit's timer continues
-- from there. With `at_least_one`, the first job gets its turn even if the budget is spent.
local function admit_waiting(id, at_least_one)
  -- An admitted job that its queue refuses goes to `dead`, which makes room and leads back here.
  if admitting then return waitlist.schedule_check(id) end

  local admitted, stopped = {}, false
  while (at_least_one or budget.remains()) and not stopped and capacity.room_at(id) <= clock.now()
  do
    local seq, rank, is_deferred = waitlist.next_job(id)
    if not seq then break end
    at_least_one = false
    local job
    job, stopped = take_turn(id, seq, rank, is_deferred)
    if job then admitted[#admitted + 1] = job end
  end

  admitting = true
  for i = #admitted, 1, -1 do -- Last first, so that the first ends up at the front.
    local job = admitted[i]
    moves.requeue(job.queue, job.raw)
    call("HDEL", key.waiting, job.seq)
    waitlist.delete_seq(job.jid, job.ties.limit.of)
  end
  admitting = false
  waitlist.schedule_check(id, stopped)
end

-- Releases a job's limits, or its place in a wait list, and admits the next jobs.
local function release(job, ids)
  local freed = 0
  for _, id in ipairs(ids) do freed = freed + call("SREM", key.holders .. id, job.jid) end
  if not waitlist.any() then return end

  -- A sequence number with no payload means that the job was removed while it waited.
  local seq = call("HGET", key.sequence_numbers, job.jid)
  local was_waiting = seq and call("HEXISTS", key.waiting, seq) == 0
  if was_waiting then
    for _, id in ipairs(ids) do waitlist.remove(id, seq) end
    waitlist.leave_group(ids, seq, ids[1])
    waitlist.delete_seq(job.jid, ids)
  end
  for _, id in ipairs(ids) do
    if was_waiting or (freed > 0 and call("EXISTS", key.wait_list .. id) == 1) then
      admit_waiting(id)
    end
  end
end

return {
  first_blocking = first_blocking,
  start_waiting = start_waiting,
  is_admitting = is_admitting,
  admit_waiting = admit_waiting,
  release = release,
}
