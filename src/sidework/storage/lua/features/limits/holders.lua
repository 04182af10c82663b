-- The jobs that hold each limit. A holder that is in a queue is also marked as queued, with its
-- payload, so that eviction can find it there.
local waitlist = require("features/limits/waitlist")

local function has(id, jid)
  return call("SISMEMBER", key.holders .. id, jid) == 1
end

local function add(id, jid)
  call("SADD", key.holders .. id, jid)
end

-- Removes a holder, and leaves it to the limit's timer to admit the next job.
local function remove(id, jid)
  if call("SREM", key.holders .. id, jid) == 1 then waitlist.schedule_check(id) end
end

local any_queued -- A cache.

local function mark_queued(id, job)
  any_queued = true
  call("HSET", key.admitted, job.jid, job.raw)
  call("SADD", key.admitted_to .. id, job.jid)
end

local function unmark_queued(jid, ids)
  if any_queued == nil then any_queued = call("EXISTS", key.admitted) == 1 end
  if not any_queued or call("HDEL", key.admitted, jid) == 0 then return end
  for _, id in ipairs(ids) do call("SREM", key.admitted_to .. id, jid) end
end

return {
  has = has,
  add = add,
  remove = remove,
  mark_queued = mark_queued,
  unmark_queued = unmark_queued,
}
