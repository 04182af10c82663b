-- Takes a limit back from holders in a queue that no worker serves, so that they do not block the
-- jobs of other queues. They wait again, ahead of the other jobs of their queue.
local budget = require("lib/budget")
local holders = require("features/limits/holders")
local payload = require("lib/payload")
local queue = require("lib/queue")
local ties = require("lib/ties")
local transitions = require("lib/transitions")
local waitlist = require("features/limits/waitlist")

local SAMPLE_SIZE = 16 -- The queued holders that one call checks.
local MAX_DEPTH = 100000 -- How far from the front of a queue a holder is searched for.
local JOB_COST = 6000 -- The budget for moving one job into a wait list.

-- Makes a holder wait again. The caller then removes it from its queue.
local function return_to_waitlist(job, id, queue_name)
  waitlist.defer(id, waitlist.store(job, true), queue_name)
  for _, held in ipairs(job.ties.limit.of) do holders.remove(held, job.jid) end
  transitions.emit(job, "waiting")
end

-- Evicts the holders at the front of a queue, which is where they were put. Returns how many.
local function evict_from_front(id, queue_name)
  local jobs = {}
  repeat
    local raw = queue.peek(queue_name, #jobs + 1)
    local job = raw and ties.parse(raw)
    if not (job and job.ties.limit and holders.has(id, job.jid)) then break end
    jobs[#jobs + 1] = job
    budget.spend(2 * (#raw + JOB_COST))
  until not budget.remains()
  for i = #jobs, 1, -1 do return_to_waitlist(jobs[i], id, queue_name) end
  if #jobs > 0 then queue.trim(queue_name, #jobs, 0) end
  return #jobs
end

-- Searches a queue for one holder and evicts it. Returns whether it was there.
local function find_and_evict(job, id, queue_name)
  for _, list in ipairs(queue.lists(queue_name)) do
    local index
    if holders.has(id, job.jid) then
      index = tonumber(try("LPOS", list, job.raw, "RANK", -1, "MAXLEN", MAX_DEPTH))
    end
    local length = tonumber(try("LLEN", list)) or 0
    budget.spend(20 * math.min(length - (index or 0), MAX_DEPTH))
    if index then
      return_to_waitlist(job, id, queue_name)
      call("LREM", list, -1, job.raw)
      return true
    end
  end
  holders.unmark_queued(job.jid, job.ties.limit.of)
  return false
end

-- Evicts some of a limit's holders. Returns whether there may be more to evict.
return function(id)
  if not budget.remains() then return true end
  local evicted = 0
  for _, jid in ipairs(call("SRANDMEMBER", key.admitted_to .. id, SAMPLE_SIZE)) do
    local raw = call("HGET", key.admitted, jid) or ""
    budget.spend(#raw + 1000)
    local job = ties.parse(raw)
    local queue_name = job and payload.queue(raw)
    if not job then
      call("SREM", key.admitted_to .. id, jid)
    elseif not waitlist.is_served(queue_name) then
      evicted = evicted + evict_from_front(id, queue_name)
      local is_still_queued = call("HEXISTS", key.admitted, jid) == 1
      if is_still_queued and (evicted == 0 or budget.remains()) then
        if find_and_evict(job, id, queue_name) then evicted = evicted + 1 end
      end
    end
    if not budget.remains() then break end
  end
  return evicted > 0
end
