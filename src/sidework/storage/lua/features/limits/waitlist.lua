-- The order of the jobs that wait for limits. A waiting job has a sequence number (`seq`). Its
-- payload is in `waiting` under that number, and the number is in the wait list of one full limit,
-- scored by itself.
--
-- Wait groups: jobs with the same several limits form a group, and only the group's first job is
-- in a wait list. Otherwise they would all change lists each time a different limit was full.
--
-- Deferred jobs: if a job's turn comes while no worker serves its queue, its score is raised into
-- a range for that queue, behind all other jobs. It keeps its order there, and one command skips
-- the whole range.
local budget = require("lib/budget")
local capacity = require("features/limits/capacity")
local clock = require("lib/clock")
local payload = require("lib/payload")
local schedule = require("lib/schedule")

local RANGE = 2 ^ 36 -- The width of a range of scores. Range 0 has the jobs that are not deferred.
local UNSERVED = 2 ^ 50 -- Added to the rank of a deferred job whose queue is still not served.

-- The seconds between checks while a holder is in a queue, in case no worker claims it.
local QUEUED_HOLDER_CHECK = 5

local function has_worker(queue_name)
  local quoted_name = cjson.encode(queue_name)
  for first = 0, math.huge, 10 do
    local identities = call("ZRANGE", key.workers, first, first + 9, "REV")
    if #identities == 0 then return false end
    budget.spend(300 * #identities)
    for _, identity in ipairs(identities) do
      local queues, stopping = unpack(call("HMGET", key.worker .. identity, "queues", "stopping"))
      local has_queue = stopping ~= "1" and queues and queues:find(quoted_name, 1, true)
      if has_queue and call("HGET", key.process .. identity, "quiet") ~= "true" then return true end
    end
  end
end

local served = {} -- A cache, by queue.

-- Returns whether the queue is not paused, and some worker takes jobs from it.
local function is_served(queue_name)
  if served[queue_name] == nil then
    served[queue_name] = try("SISMEMBER", key.paused, queue_name) ~= 1 and has_worker(queue_name)
  end
  return served[queue_name]
end

-- A cache, by sequence number. A payload may be large, and one call looks at a deferred job often.
local queue_names = {}

local function queue_of(seq)
  if not queue_names[seq] then
    local raw = call("HGET", key.waiting, seq) or ""
    budget.spend(#raw)
    queue_names[seq] = payload.queue(raw)
  end
  return queue_names[seq]
end

-- Returns the sequence number of the limit's next job, its rank, and whether it is deferred.
-- The lowest rank goes first. If no job waits, returns nil and an infinite rank.
local function next_job(id)
  local best_seq, best_rank, is_deferred = nil, math.huge, false
  local min_score = "-inf"
  while true do -- Compares the first job of each range.
    local seq, score = unpack(call("ZRANGE", key.wait_list .. id, min_score, "+inf", "BYSCORE",
      "LIMIT", "0", "1", "WITHSCORES"))
    if not seq then return best_seq, best_rank, is_deferred end
    local range, rank = math.floor(score / RANGE + 0.5), tonumber(seq)
    if range > 0 then
      if not is_served(queue_of(seq)) then rank = rank + UNSERVED end
      budget.spend(500)
    end
    if rank < best_rank then best_seq, best_rank, is_deferred = seq, rank, range > 0 end
    min_score = (range + 0.5) * RANGE
  end
end

local function is_unserved_rank(rank)
  return rank > UNSERVED / 2
end

-- Returns whether a job waits for the limit that a worker would run if it were admitted.
local function any_ready(id)
  local _, rank = next_job(id)
  return not is_unserved_rank(rank)
end

local any_waiting -- A cache.

-- Returns whether any job waits for any limit.
local function any()
  if any_waiting == nil then any_waiting = call("EXISTS", key.sequence_numbers) == 1 end
  return any_waiting
end

-- Returns whether a job that goes before `rank` waits for the limit.
local function any_before(id, rank)
  if not any() or not capacity.size_of(id) then return false end
  local _, next_rank = next_job(id)
  return next_rank < rank
end

-- Stores a job in `waiting`, behind all the others or `ahead` of them. Returns its sequence number.
local function store(job, ahead)
  local count = call("HINCRBY", key.sequence_numbers, "last", 1)
  local seq = string.format("%d", ahead and -count or count)
  any_waiting = true
  queue_names[seq] = nil
  call("HSET", key.waiting, seq, job.raw)
  call("HSET", key.sequence_numbers, job.jid, seq)
  return seq
end

-- Deletes a job's payload from `waiting`, if it is there.
local function delete_payload(jid)
  local seq = call("HGET", key.sequence_numbers, jid)
  if seq then call("HDEL", key.waiting, seq) end
end

-- Deletes the sequence number of a job that has left `waiting`. After the last, numbering restarts.
local function delete_seq(jid, ids)
  call("HDEL", key.sequence_numbers, jid)
  if #ids > 1 then call("HDEL", key.missed_turns, jid) end
  if call("HLEN", key.sequence_numbers) == 1 and call("EXISTS", key.waiting) == 0 then
    call("DEL", key.sequence_numbers)
  end
end

-- Adds a job to a wait list. Returns whether it is the first there.
local function add(id, seq)
  call("ZADD", key.wait_list .. id, seq, seq)
  return call("ZRANK", key.wait_list .. id, seq) == 0
end

-- Adds a job to a wait list as deferred.
local function defer(id, seq, queue_name)
  local range = tonumber(redis.sha1hex(queue_name):sub(1, 4), 16) + 1
  call("ZADD", key.wait_list .. id, range * RANGE + seq, seq)
end

local function remove(id, seq)
  call("ZREM", key.wait_list .. id, seq)
end

-- Returns the key of the wait group for these limits.
local function group_key(ids)
  return key.wait_group .. table.concat(ids, "\n")
end

-- Adds a job to its wait group, and returns whether it needs a place in a wait list. If it becomes
-- the first, the former first leaves the group and keeps its own place in a wait list.
local function join_group(ids, seq)
  local group = group_key(ids)
  if call("ZADD", group, seq, seq) == 0 then return true end
  local first, second = unpack(call("ZRANGE", group, 0, 1))
  if first == seq and second then call("ZREM", group, second) end
  return first == seq
end

-- Removes a job from its wait group. If it was the first, the next joins the wait list of `id`.
local function leave_group(ids, seq, id)
  if #ids < 2 then return end
  local group = group_key(ids)
  local first, second = unpack(call("ZRANGE", group, 0, 1))
  if first == seq and second then call("ZADD", key.wait_list .. id, second, second) end
  call("ZREM", group, seq)
end

-- Sets the limit's timer for when its wait list should next be checked. With `ignore_room`, room
-- in the limit is no reason to check, because none of the waiting jobs could use it.
local function schedule_check(id, ignore_room)
  local first_score = call("ZRANGE", key.wait_list .. id, 0, 0, "WITHSCORES")[2]
  if not first_score then return schedule.clear_timer("limit", id) end
  local interval = capacity.CHECK_INTERVAL
  if tonumber(first_score) < RANGE / 2 and call("EXISTS", key.admitted_to .. id) == 1 then
    interval = QUEUED_HOLDER_CHECK
  end
  local due = clock.now() + interval
  if not ignore_room then due = math.min(due, capacity.room_at(id)) end
  schedule.set_timer("limit", id, due)
end

return {
  is_served = is_served,
  next_job = next_job,
  is_unserved_rank = is_unserved_rank,
  any = any,
  any_ready = any_ready,
  any_before = any_before,
  store = store,
  delete_payload = delete_payload,
  delete_seq = delete_seq,
  add = add,
  defer = defer,
  remove = remove,
  group_key = group_key,
  join_group = join_group,
  leave_group = leave_group,
  schedule_check = schedule_check,
}
