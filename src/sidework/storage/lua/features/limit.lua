-- Concurrency and rate limits. The tie is {of = {"name|key", ...}}, and workers publish each name's size.
--
-- A job passes all its limits or none as it is claimed, so in the order of its queue. Otherwise it gets a
-- ticket and waits in the line of the first that is full. When there is room, the lowest ticket is let in: it
-- becomes a holder and goes to the front of its queue. A holder of a rate turns into a start when it is claimed.

local LEASE = 120 -- seconds after which a limit that no worker has any more holds nobody back
local LOOK_AGAIN = 60 -- in case the limit has been raised or removed

local sizes = {}
-- {n, per}, where per is 0 for a concurrency limit; or false.
local function size_of(id)
  local name = string.match(id, "^[^|]*")
  if sizes[name] == nil then
    local n, per, lease = string.match(call("HGET", key.limits, name) or "", "(%S+) (%S+) (%S+)")
    if n and tonumber(lease) < now() then n = nil; call("HDEL", key.limits, name) end
    sizes[name] = n ~= nil and { n = tonumber(n), per = tonumber(per) }
  end
  return sizes[name]
end

-- When there will be room for one more, as far as time alone can tell.
local function room_at(id, size)
  local left = size.n - call("SCARD", key.holders .. id)
  if left <= 0 then return now() + LOOK_AGAIN end
  local start = size.per > 0 and call("LINDEX", key.starts .. id, left - 1)
  return start and start + size.per or 0
end

-- The first limit that keeps this job out.
local function blocker(job, ids, ticket)
  for _, id in ipairs(ids) do
    local size = size_of(id)
    if size and call("SISMEMBER", key.holders .. id, job.jid) == 0 then
      local first = call("ZRANGE", key.line .. id, 0, 0)[1]
      if first and tonumber(first) < ticket or room_at(id, size) > now() then return id end
    end
  end
end

local function watch(id)
  if call("EXISTS", key.line .. id) == 0 then return set_timer("limit", id, nil) end
  local size = size_of(id)
  set_timer("limit", id, math.min(size and room_at(id, size) or 0, now() + LOOK_AGAIN))
end

local function join_line(id, ticket)
  call("ZADD", key.line .. id, ticket, ticket)
  if call("ZCARD", key.line .. id) == 1 then watch(id) end
end

local function forget_ticket(jid)
  call("HDEL", key.tickets, jid)
  if call("EXISTS", key.waiting) == 0 then call("UNLINK", key.tickets) end
end

local budget = 1000 -- For this call. The timers go on from there.
-- Lets in those at the head of a line for whom there is room.
local function let_in(id)
  local admitted = {}
  while budget > 0 do
    local ticket = call("ZRANGE", key.line .. id, 0, 0)[1]
    if not ticket then break end
    local job = tied(call("HGET", key.waiting, ticket) or "")
    local other = job and blocker(job, job.ties.limit.of, tonumber(ticket))
    if other == id then break end
    if other then
      join_line(other, ticket)
    elseif job then
      for _, each in ipairs(job.ties.limit.of) do call("SADD", key.holders .. each, job.jid) end
      job.ticket, admitted[#admitted + 1] = ticket, job
    end
    call("ZREM", key.line .. id, ticket)
    budget = budget - 1
  end
  for i = #admitted, 1, -1 do
    local job = admitted[i]
    put_back(field(job.raw, "queue", "string"), job.raw)
    call("HDEL", key.waiting, job.ticket)
    forget_ticket(job.jid)
  end
  watch(id)
end

local function release(job, ids)
  local ticket, freed = call("HGET", key.tickets, job.jid), {}
  for _, id in ipairs(ids) do
    local left = call("SREM", key.holders .. id, job.jid) + (ticket and call("ZREM", key.line .. id, ticket) or 0)
    freed[#freed + 1] = left > 0 and id or nil
  end
  if ticket then forget_ticket(job.jid) end
  for _, id in ipairs(freed) do
    if call("EXISTS", key.line .. id) == 1 or ticket then let_in(id) end
  end
end

local function wait(job, id)
  local ticket = call("HINCRBY", key.tickets, "last", 1)
  if field(job.raw, "queue", "string") ~= job.queue then job.raw = with_field(job.raw, "queue", cjson.encode(job.queue)) end
  call("HSET", key.waiting, ticket, job.raw)
  call("HSET", key.tickets, job.jid, ticket)
  join_line(id, ticket)
  announce(job, "waiting")
  return true
end

features.limit = {
  -- With no `slot`, a worker has just given the job its limits: if there is room, it goes back as a holder.
  holds = function(job, tie, slot)
    local full = blocker(job, tie.of, math.huge)
    if full then return wait(job, full) end
    for _, id in ipairs(tie.of) do
      if slot == "none" and size_of(id) and size_of(id).per > 0 then return "slot" end
    end
    for _, id in ipairs(tie.of) do
      local size = size_of(id)
      if size and (size.per == 0 or not slot) then
        call("SADD", key.holders .. id, job.jid)
      elseif size then
        call("LPUSH", key.starts .. id, decimal(now()))
        call("LTRIM", key.starts .. id, 0, size.n - 1)
        call("PEXPIRE", key.starts .. id, math.ceil(size.per * 1000) + 1)
        if call("SREM", key.holders .. id, job.jid) == 1 then watch(id) end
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
      sizes[name] = nil
    end
  end,

  due = let_in,
}
