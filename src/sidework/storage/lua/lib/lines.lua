-- Who is next for a limit. A job that waits has a ticket, and stands in the line of one limit that is full.
--
-- Jobs with the same several limits wait as a party, and only its first stands in a line. Otherwise a whole
-- backlog would change lines each time that another of its limits is the full one.
--
-- A ticket whose turn comes while nobody takes jobs from its queue is parked: its score moves into a band of that
-- queue's, behind all the others. There it keeps its order, and is passed over at a cost that does not grow.

local BAND = 2 ^ 36
local LAST = 2 ^ 50 -- Added to the rank of a ticket that is passed over.

local function queue_of(raw)
  return field(raw, "queue", "string") or "default"
end

local function has_worker(queue)
  for from = 0, math.huge, 10 do
    local workers = call("ZRANGE", key.workers, from, from + 9, "REV")
    if #workers == 0 then return false end
    spend(300 * #workers)
    for _, worker in ipairs(workers) do
      local queues, stopping = unpack(call("HMGET", key.worker .. worker, "queues", "stopping"))
      local listed = stopping ~= "1" and find(queues or "", cjson.encode(queue), 1, true)
      if listed and call("HGET", key.process .. worker, "quiet") ~= "true" then return true end
    end
  end
end

local served = {}
local function is_served(queue)
  if served[queue] == nil then served[queue] = try("SISMEMBER", key.paused, queue) ~= 1 and has_worker(queue) end
  return served[queue]
end

-- By ticket. A payload may be large, and a parked ticket is looked at many times in one call.
local parked_queues = setmetatable({}, { __index = function(queues, ticket)
  local raw = call("HGET", key.waiting, ticket) or ""
  spend(#raw)
  queues[ticket] = queue_of(raw)
  return queues[ticket]
end })

-- The ticket that is next, its rank, and whether it is parked.
local function head_of(id)
  local from, best, best_rank, parked = "-inf", nil, math.huge, false
  while true do
    local ticket, score = unpack(call("ZRANGE", key.line .. id, from, "+inf", "BYSCORE", "LIMIT", "0", "1", "WITHSCORES"))
    if not ticket then return best, best_rank, parked end
    local band, rank = math.floor(score / BAND + 0.5), tonumber(ticket)
    if band > 0 and not is_served(parked_queues[ticket]) then rank = rank + LAST end
    if rank < best_rank then best, best_rank, parked = ticket, rank, band > 0 end
    from = (band + 0.5) * BAND
    if band > 0 then spend(500) end
  end
end

local function park(id, ticket, queue)
  call("ZADD", key.line .. id, (tonumber(sub(redis.sha1hex(queue), 1, 4), 16) + 1) * BAND + ticket, ticket)
end

local function party_of(ids)
  return ids[2] and key.party .. table.concat(ids, "\n")
end

-- Returns whether the ticket is the party's first. One that it displaces stays in its line, on its own.
local function join_party(party, ticket)
  if call("ZADD", party, ticket, ticket) == 0 then return true end
  local first, second = unpack(call("ZRANGE", party, 0, 1))
  if first == ticket and second then call("ZREM", party, second) end
  return first == ticket
end

-- If the ticket was its party's first, the next takes its place in the line of `id`.
local function leave_party(ids, ticket, id)
  local party = party_of(ids)
  if not party then return end
  local first, second = unpack(call("ZRANGE", party, 0, 1))
  if first == ticket and second then call("ZADD", key.line .. id, second, second) end
  call("ZREM", party, ticket)
end

local tickets_exist
local function any_waiting()
  if tickets_exist == nil then tickets_exist = call("EXISTS", key.tickets) == 1 end
  return tickets_exist
end

-- Stores the job in `waiting`, behind all the others or `ahead` of them.
local function issue_ticket(job, ahead)
  local ticket = string.format("%d", call("HINCRBY", key.tickets, "last", 1) * (ahead and -1 or 1))
  tickets_exist, parked_queues[ticket] = true, nil
  call("HSET", key.waiting, ticket, job.raw)
  call("HSET", key.tickets, job.jid, ticket)
  return ticket
end

local function forget_ticket(jid, ids)
  call("HDEL", key.tickets, jid)
  if ids[2] then call("HDEL", key.turns, jid) end
  if call("HLEN", key.tickets) == 1 and call("EXISTS", key.waiting) == 0 then call("DEL", key.tickets) end
end
