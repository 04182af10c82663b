-- Concurrency and rate limits. The tie is {of = {"name|key", ...}}, and workers publish each name's size.
--
-- A job passes all its limits or none as it is claimed, so in the order of its queue. Otherwise it gets a
-- ticket and waits in the line of one that is full. When there is room, the lowest ticket is let in: it
-- becomes a holder and goes to the front of its queue. A holder of a rate turns into a start when it is claimed.
--
-- Jobs with the same several limits wait as a party, and only its first stands in a line. Otherwise a whole
-- backlog would change lines each time that another of its limits is the full one.

local LEASE = 120 -- seconds after which a limit that no worker has any more holds nobody back
local LOOK_AGAIN = 60 -- in case the limit has been raised or removed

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

local tickets_exist
local function any_waiting()
  if tickets_exist == nil then tickets_exist = call("EXISTS", key.tickets) == 1 end
  return tickets_exist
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

-- The first limit that keeps this job out.
local function blocker(job, ids, ticket)
  for _, id in ipairs(ids) do
    local first = any_waiting() and size_of(id) and call("ZRANGE", key.line .. id, 0, 0)[1]
    local full = first and tonumber(first) < ticket or room_at(id) > now()
    if full and call("SISMEMBER", key.holders .. id, job.jid) == 0 then return id end
  end
end

local function watch(id)
  set_timer("limit", id, call("EXISTS", key.line .. id) == 1 and math.min(room_at(id), now() + LOOK_AGAIN))
end

local function join_line(id, ticket)
  call("ZADD", key.line .. id, ticket, ticket)
  if call("ZCARD", key.line .. id) == 1 then watch(id) end
end

local function party_of(ids)
  return ids[2] and key.party .. table.concat(ids, "\n")
end

-- If the ticket was its party's first, the next takes its place in the line of `id`.
local function leave_party(ids, ticket, id)
  local party = party_of(ids)
  if not party then return end
  local first, second = unpack(call("ZRANGE", party, 0, 1))
  if first == ticket and second then call("ZADD", key.line .. id, second, second) end
  call("ZREM", party, ticket)
end

local function forget_ticket(jid)
  call("HDEL", key.tickets, jid)
  if call("HLEN", key.tickets) == 1 and call("EXISTS", key.waiting) == 0 then call("DEL", key.tickets) end
end

local budget, letting_in = 1000, false -- For this call. The timers go on from there.
-- Lets in those at the head of a line for whom there is room.
local function let_in(id)
  if letting_in then return watch(id) end -- A job that its queue refuses dies, which makes room for the next.
  local admitted = {}
  while budget > 0 do
    local ticket = call("ZRANGE", key.line .. id, 0, 0)[1]
    if not ticket or room_at(id) > now() then break end
    local job = tied(call("HGET", key.waiting, ticket) or "")
    local ids = job and job.ties.limit.of
    local other = job and ids[2] and blocker(job, ids, tonumber(ticket))
    if other then
      join_line(other, ticket)
    elseif job then
      -- A limit whose workers are all away has no holders, so they meet it again if those come back.
      for _, each in ipairs(ids) do
        if size_of(each) then call("SADD", key.holders .. each, job.jid) end
      end
      leave_party(ids, ticket, id)
      job.ticket, admitted[#admitted + 1] = ticket, job
    end
    call("ZREM", key.line .. id, ticket)
    budget = budget - 1
  end
  letting_in = true
  for i = #admitted, 1, -1 do
    local job = admitted[i]
    put_back(field(job.raw, "queue", "string"), job.raw)
    call("HDEL", key.waiting, job.ticket)
    forget_ticket(job.jid)
  end
  letting_in = false
  watch(id)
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
    forget_ticket(job.jid)
  end
  for _, id in ipairs(ids) do
    if leaves or freed > 0 and call("EXISTS", key.line .. id) == 1 then let_in(id) end
  end
end

local function wait(job, ids, full)
  local ticket, party = call("HINCRBY", key.tickets, "last", 1), party_of(ids)
  tickets_exist = true
  if field(job.raw, "queue", "string") ~= job.queue then job.raw = with_field(job.raw, "queue", cjson.encode(job.queue)) end
  call("HSET", key.waiting, ticket, job.raw)
  call("HSET", key.tickets, job.jid, ticket)
  -- An interrupted job still holds what its party may be waiting for.
  for _, id in ipairs(party and ids or {}) do party = call("SISMEMBER", key.holders .. id, job.jid) == 0 and party end
  if party then call("ZADD", party, ticket, ticket) end
  if not party or call("ZCARD", party) == 1 then join_line(full, ticket) end
  announce(job, "waiting")
  return true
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
        local count = call("LPUSH", key.starts .. id, decimal(now()) .. " " .. job.jid)
        if count > size.n then call("LTRIM", key.starts .. id, 0, size.n - 1) end
        call("PEXPIRE", key.starts .. id, math.ceil(size.per * 1000) + 1)
        if call("SREM", key.holders .. id, job.jid) == 1 then watch(id) end
      end
    end
  end,

  -- Its slot was taken after all, so its start is a holder again.
  unclaimed = function(job, tie)
    for _, id in ipairs(tie.of) do
      for _, start in ipairs(call("LRANGE", key.starts .. id, 0, 99)) do
        if string.match(start, " (.*)") == job.jid then
          call("SADD", key.holders .. id, job.jid)
          call("LREM", key.starts .. id, 1, start)
          break
        end
      end
    end
  end,

  noted = function(job, tie, note)
    if tie then release(job, tie.of) end
    return note
  end,

  -- A job that goes back to the front of its queue keeps its place.
  moved = function(job, tie, state)
    if not (job.new or state == "queued" or state == "running" or state == "waiting") then release(job, tie.of) end
  end,

  tick = function(limits)
    for name, size in pairs(limits) do
      call("HSET", key.limits, name, size .. " " .. math.floor(now() + LEASE))
    end
    sizes = {}
  end,

  due = let_in,
}
