-- Concurrency and rate limits. The tie is {of = {"name|key", ...}}, and workers publish each name's size.
--
-- A job passes all its limits or none as it is claimed, so in the order of its queue. Otherwise it waits in a
-- line. When there is room, the next is let in: it becomes a holder and goes to the front of its queue. A holder
-- of a rate turns into a start when it is claimed.
--include lib/admitted
--include lib/lines

local LEASE = 120 -- seconds after which a limit that no worker has any more holds nobody back
local LOOK_AGAIN = 60 -- in case the limit has been raised or removed
local LOOK_SOON = 5 -- while a holder is in its queue, in case nobody takes it from there
local MISSED_TURNS = 3 -- after which a job with several limits keeps what it gets

local TURN_COST = 6000 -- Moving one job into or out of a line takes as long as so many bytes.
local SAMPLE = 16 -- holders, among which to look for a queue that nobody serves
local DEEPEST = 100000 -- how far from the front of a queue a holder is looked for

local sizes = {} -- By name and by id.
-- {n, per}, where per is 0 for a concurrency limit; or false.
local function size_of(id)
  if sizes[id] ~= nil then return sizes[id] end
  local name = string.match(id, "^[^|]*")
  if sizes[name] == nil then
    local n, per, lease = string.match(call("HGET", key.limits, name) or "", "(%S+) (%S+) (%S+)")
    if n and tonumber(lease) < now() then n = nil; call("HDEL", key.limits, name) end
    sizes[name] = n ~= nil and { n = tonumber(n), per = tonumber(per) }
  end
  sizes[id] = sizes[name]
  return sizes[id]
end

-- When there will be room for one more, as far as time alone can tell.
local function room_at(id)
  local size = size_of(id)
  if not size then return 0 end
  local left = size.n - call("SCARD", key.holders .. id)
  if left <= 0 then return now() + LOOK_AGAIN end
  local start = size.per > 0 and call("LINDEX", key.starts .. id, left - 1)
  return start and string.match(start, "^%S+") + size.per or 0
end

local function is_holder(job, id)
  return call("SISMEMBER", key.holders .. id, job.jid) == 1
end

local function has_earlier(id, rank)
  return any_waiting() and size_of(id) and select(2, head_of(id)) < rank
end

local function keeps_out(id, job, rank)
  return (room_at(id) > now() or has_earlier(id, rank)) and not is_holder(job, id)
end

local function blocker(job, ids, rank)
  for _, id in ipairs(ids) do
    if keeps_out(id, job, rank) then return id end
  end
end

local function watch(id, can_wait)
  local score = call("ZRANGE", key.line .. id, 0, 0, "WITHSCORES")[2]
  local soon = score and tonumber(score) < BAND / 2 and call("EXISTS", key.admitted_to .. id) == 1
  local room = score and not can_wait and room_at(id) or math.huge
  set_timer("limit", id, score and math.min(room, now() + (soon and LOOK_SOON or LOOK_AGAIN)))
end

local function give_up(job, id)
  if call("SREM", key.holders .. id, job.jid) == 1 then watch(id) end
end

-- Makes a holder wait again, ahead of the others of its queue. The caller takes it out of there.
local function send_back(job, id, queue)
  park(id, issue_ticket(job, true), queue)
  for _, each in ipairs(job.ties.limit.of) do give_up(job, each) end
  announce(job, "waiting")
end

-- Evicts the holders at the very front of a queue, which is where they were put. Returns how many.
local function evict_from_front(id, queue)
  local jobs = {}
  repeat
    local raw = try("LINDEX", key.queue .. queue, -#jobs - 1)
    local job = type(raw) == "string" and tied(raw)
    if not (job and job.ties.limit and is_holder(job, id)) then break end
    jobs[#jobs + 1] = job
    spend(2 * (#raw + TURN_COST))
  until not has_budget()
  for i = #jobs, 1, -1 do send_back(jobs[i], id, queue) end
  if #jobs > 0 then call("LTRIM", key.queue .. queue, 0, -#jobs - 1) end
  return #jobs
end

-- Evicts one holder from wherever it is in a queue. Returns 1 if it was there.
local function evict_from_within(job, id, queue)
  for _, list in ipairs({ key.landing .. queue, key.suspects .. queue, key.queue .. queue }) do
    local index = is_holder(job, id) and try("LPOS", list, job.raw, "RANK", -1, "MAXLEN", DEEPEST)
    local length = tonumber(try("LLEN", list)) or 0
    spend(20 * math.min(length - (tonumber(index) or 0), DEEPEST))
    if tonumber(index) then
      send_back(job, id, queue)
      call("LREM", list, -1, job.raw)
      return 1
    end
  end
  forget_admitted(job.jid, job.ties.limit.of)
  return 0
end

-- Some of the holders that sit in a queue that nobody serves go back to wait.
-- Returns whether there may be more of them.
local function evict(id)
  if not has_budget() then return true end
  local count = 0
  for _, jid in ipairs(call("SRANDMEMBER", key.admitted_to .. id, SAMPLE)) do
    local job = admitted_job(jid)
    local queue = job and queue_of(job.raw)
    if not job then
      call("SREM", key.admitted_to .. id, jid)
    elseif not is_served(queue) then
      count = count + evict_from_front(id, queue)
      if call("HEXISTS", key.admitted, jid) == 1 and (count == 0 or has_budget()) then
        count = count + evict_from_within(job, id, queue)
      end
    end
    if not has_budget() then break end
  end
  return count > 0
end

-- A job may hold only limits that come before the one it waits for, so no two can wait for each other. Those that
-- keep out the fewest come first, and rates last, as an interrupted job holds all but those.
local function comes_before(a, b)
  local function order(id)
    return (size_of(id) and size_of(id).per > 0 and 2 or 0) + (sub(id, -1) == "|" and 1 or 0)
  end
  return order(a) < order(b) or order(a) == order(b) and a < b
end

local function stand(job, ids, ticket, id)
  local party = party_of(ids)
  for _, each in ipairs(party and ids or {}) do
    if is_holder(job, each) then
      -- It holds what its party may be waiting for, so it must not wait behind them.
      if comes_before(each, id) then party = nil else give_up(job, each) end
    end
  end
  if party and not join_party(party, ticket) then return end
  call("ZADD", key.line .. id, ticket, ticket)
  if call("ZRANK", key.line .. id, ticket) > 0 then return end
  evict(id)
  watch(id)
end

-- For a job that never finds room in all its limits at once: takes them one by one. Returns the one to wait for.
local function collect(job, ids, rank)
  for _, id in ipairs(ids) do -- An earlier job that waits for one may need the others too.
    if has_earlier(id, rank) and not is_holder(job, id) then return id end
  end
  local ordered = { unpack(ids) }
  table.sort(ordered, comes_before)
  for _, id in ipairs(ordered) do
    if keeps_out(id, job, rank) then return id end
    if size_of(id) then call("SADD", key.holders .. id, job.jid) end
  end
end

-- There is room for the head of a line. Returns its job if that is let in, and whether the rest can wait.
local function take_turn(id, ticket, rank, parked)
  local raw = call("HGET", key.waiting, ticket) or ""
  local job = tied(raw)
  spend(2 * #raw + TURN_COST)
  call("ZREM", key.line .. id, ticket)
  if not job then return end
  local ids = job.ties.limit.of
  job.ticket, job.queue = ticket, queue_of(job.raw)
  if not parked and not is_served(job.queue) then
    park(id, ticket, job.queue)
    leave_party(ids, ticket, id)
    for _, each in ipairs(ids) do give_up(job, each) end
    return
  end
  local other = ids[2] and blocker(job, ids, rank)
  if other and rank > LAST / 2 then
    -- Only parked tickets are left. If they all followed, they would change lines whenever the limits take turns.
    park(other, ticket, job.queue)
    watch(other)
    return nil, true
  end
  if other and call("HINCRBY", key.turns, job.jid, 1) > MISSED_TURNS then
    other = collect(job, ids, rank)
  end
  if other then return stand(job, ids, ticket, other) end
  -- A limit whose workers are all away has no holders, so they meet it again if those come back.
  for _, each in ipairs(ids) do
    if size_of(each) then call("SADD", key.holders .. each, job.jid) end
  end
  leave_party(ids, ticket, id)
  for _, each in ipairs(parked and ids or {}) do
    if each ~= id then watch(each) end -- It may have left others behind there.
  end
  return job
end

-- It goes on while the call's budget lasts, and the timer goes on from there. A timer takes one turn
-- in any case.
local letting_in = false
local function let_in(id, by_timer)
  if letting_in then return watch(id) end -- A job that its queue refuses dies, which makes room for the next.
  local admitted, can_wait = {}, false
  while (by_timer or has_budget()) and not can_wait and room_at(id) <= now() do
    local ticket, rank, parked = head_of(id)
    if not ticket then break end
    by_timer = false
    admitted[#admitted + 1], can_wait = take_turn(id, ticket, rank, parked)
  end
  letting_in = true
  for i = #admitted, 1, -1 do
    local job = admitted[i]
    put_back(job.queue, job.raw)
    call("HDEL", key.waiting, job.ticket)
    forget_ticket(job.jid, job.ties.limit.of)
  end
  letting_in = false
  watch(id, can_wait)
end

local function release(job, ids)
  local freed = 0
  for _, id in ipairs(ids) do freed = freed + call("SREM", key.holders .. id, job.jid) end
  if not any_waiting() then return end
  -- It has a ticket and no payload there if something else has taken it out of `waiting`.
  local ticket = call("HGET", key.tickets, job.jid)
  local leaves = ticket and call("HEXISTS", key.waiting, ticket) == 0
  if leaves then
    for _, id in ipairs(ids) do call("ZREM", key.line .. id, ticket) end
    leave_party(ids, ticket, ids[1])
    forget_ticket(job.jid, ids)
  end
  for _, id in ipairs(ids) do
    if leaves or freed > 0 and call("EXISTS", key.line .. id) == 1 then let_in(id) end
  end
end

local function wait(job, ids, full)
  if field(job.raw, "queue", "string") ~= job.queue then job.raw = with_field(job.raw, "queue", cjson.encode(job.queue)) end
  local interrupted = false -- Then it still holds some, and is ahead of those who wait for them.
  for _, id in ipairs(ids[2] and ids or {}) do interrupted = interrupted or is_holder(job, id) end
  local ticket = issue_ticket(job, interrupted)
  announce(job, "waiting")
  stand(job, ids, ticket, full)
  return true
end

local renewed = {}
local function record_start(job, id, size)
  local starts = key.starts .. id
  if call("LPUSH", starts, decimal(now()) .. " " .. job.jid) > size.n then
    call("LTRIM", starts, 0, size.n - 1)
  end
  if renewed[id] then return end
  renewed[id] = true
  call("PERSIST", starts) -- Release 0.1.0 gives it a time to live.
  expire_later(starts, size.per)
end

-- The job did not start after all, so each start that its claim recorded is a holder again.
local function undo_starts(job, tie)
  for _, id in ipairs(tie.of) do
    local starts = call("LRANGE", key.starts .. id, 0, 99)
    spend(100 * #starts)
    for _, start in ipairs(starts) do
      if find(start, " " .. job.jid, -#job.jid - 1, true) then
        call("SADD", key.holders .. id, job.jid)
        call("LREM", key.starts .. id, 1, start)
        break
      end
    end
  end
end

features.limit = {
  -- With no `slot`, a worker has just given the job its limits: if there is room, it goes back as a holder.
  holds = function(job, tie, slot)
    local full = blocker(job, tie.of, math.huge)
    if full then return wait(job, tie.of, full) end
    for _, id in ipairs(tie.of) do
      if slot == "none" and size_of(id) and size_of(id).per > 0 then return "slot" end
    end
    for _, id in ipairs(tie.of) do
      local size = size_of(id)
      if size and (size.per == 0 or not slot) then
        call("SADD", key.holders .. id, job.jid)
      elseif size then
        record_start(job, id, size)
        give_up(job, id)
      end
    end
  end,

  unclaimed = undo_starts,

  noted = function(job, tie, note)
    if tie then release(job, tie.of) end
    return note
  end,

  -- A job that goes back to the front of its queue keeps its place.
  moved = function(job, tie, state)
    if job.new then return end
    if state == "expired" and job.unclaimed then
      local ticket = call("HGET", key.tickets, job.jid)
      if ticket then call("HDEL", key.waiting, ticket) end
    elseif state == "expired" and not job.untracked then
      undo_starts(job, tie)
    end
    if state ~= "queued" and state ~= "succeeded" then forget_admitted(job.jid, tie.of) end
    for _, id in ipairs(tie.of) do
      if state == "queued" and is_holder(job, id) then
        note_admitted(job, id)
        if not letting_in and any_waiting() then watch(id) end
      end
    end
    if not (state == "queued" or state == "running" or state == "waiting") then release(job, tie.of) end
  end,

  tick = function(limits)
    local fields, lease = {}, " " .. math.floor(now() + LEASE)
    for name, size in pairs(limits) do fields[#fields + 1], fields[#fields + 2] = name, size .. lease end
    for at = 1, #fields, 2000 do
      call("HSET", key.limits, unpack(fields, at, math.min(at + 1999, #fields)))
    end
    sizes = {}
    prune_admitted()
    if not any_waiting() then call("DEL", key.turns) end
  end,

  due = function(id)
    local more = select(2, head_of(id)) < LAST / 2 and evict(id)
    let_in(id, true)
    if more and select(2, head_of(id)) < LAST / 2 then set_timer("limit", id, now()) end
  end,
}
