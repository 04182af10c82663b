-- Lets cancels and features have their say on the jobs that have just been claimed, oldest first. One that is
-- not to start leaves the worker's hash, and false takes its place in its chunk.
-- Returns whether a job went back to its queue for want of a free slot, and whether some went back
-- unseen because the call had done enough.
--include lib/places

local MOST_REMOVED = 300 -- jobs that one call sends to wait or back, cancels, or ends as expired

-- Undoes the claims of raws[1..last], which no feature has been told of.
local function unclaim(hash, queue, raws, last, number, step)
  local numbers = {}
  to_queue("RPUSH", queue, raws, 1, last)
  for n = 1, last do numbers[n], raws[n] = number + (n - 1) * step, false end
  call("HDEL", hash, unpack(numbers))
end

local function screen(hash, order, chunks)
  local queues, cancelling = order.queues, call("EXISTS", key.cancels) == 1
  local kept, blocked, returns, ties, gated = 0, {}, {}, nil, nil
  local removed, unfinished = 0, false
  for _, chunk in ipairs(chunks) do
    local number, raws = unpack(chunk)
    local queue = queues[number % #queues + 1]
    for n = #raws, 1, -1 do
      if removed >= MOST_REMOVED then
        unclaim(hash, queue, raws, n, number, #queues)
        unfinished = true
        break
      end
      local raw, fate = raws[n], blocked[queue]
      local job, jid = tied(raw), cancelling and field(raw, "jid", "string")
      if job and job.ties ~= ties then ties, gated = job.ties, is_gated(job.ties) end
      local deadline = job and deadline_of(job)
      local expired = deadline and deadline <= now()
      if jid and call("HEXISTS", key.cancels, jid) == 1 then
        call("HSET", key.cancels, jid, "cancelled")
        fate = "cancelled"
      elseif expired and not fate then
        -- Its worker only logs it, whatever its own clock says.
        expire(job)
        raws[n] = with_field(raw, "expires_at", "0")
      elseif job and gated and not fate then
        job.queue = queue
        fate = ask(job, "drops") and "cancelled" or ask(job, "holds", kept < (order.free or 0) and "free" or "none")
      end
      if fate or expired then removed = removed + 1 end
      if fate == "slot" then
        blocked[queue], returns[#returns + 1], raws[n] = fate, { queue, raw, number }, false
      elseif fate then
        call("HDEL", hash, number)
        raws[n] = false
        if fate == "cancelled" then announce(job, fate) end
      elseif not expired then
        kept = kept + 1
        if deadline then set_timer("expires", job.jid, nil) end
        if job then tell(job, "running") end
      end
      number = number + #queues
    end
  end
  for i = #returns, 1, -1 do
    put_back(returns[i][1], returns[i][2])
    call("HDEL", hash, returns[i][3])
  end
  return #returns > 0, unfinished
end
