-- Takes jobs from queues into a worker's hash. A claim's number, modulo the count of the worker's queues,
-- tells which queue it came from.
--include lib/places

-- How many jobs wait in each queue, and the indexes (from 0) of those that are paused and so count as empty.
local function lengths_of(queues, source)
  local lengths, paused = {}, {}
  local any_paused = call("EXISTS", key.paused) == 1
  for i, queue in ipairs(queues) do
    if any_paused and try("SISMEMBER", key.paused, queue) == 1 then
      lengths[i], paused[#paused + 1] = 0, i - 1
    else
      lengths[i] = tonumber(try("LLEN", source .. queue)) or 0
    end
  end
  return lengths, paused
end

-- Splits `want` among the queues. `spin`, spread evenly over [0, 1) from call to call, rounds the shares
-- so that they follow the weights even when each call takes a single job.
local function shares_of(want, lengths, weights, spin)
  local shares = {}
  for i, length in ipairs(lengths) do
    shares[i] = weights and 0 or math.min(want, length)
    want = want - shares[i]
  end
  while weights and want > 0 do
    local total, sum, dealt, round = 0, 0, 0, want
    for i, length in ipairs(lengths) do
      if shares[i] < length then total = total + weights[i] end
    end
    if total == 0 then break end
    for i, length in ipairs(lengths) do
      if shares[i] < length then
        sum = sum + weights[i]
        local reach = math.floor(round * sum / total + spin)
        local more = math.min(reach - dealt, length - shares[i], want)
        shares[i], want, dealt = shares[i] + more, want - more, reach
      end
    end
  end
  return shares
end

-- Lets cancels and features have their say on the jobs that have just been claimed, oldest first. One that is
-- not to start leaves the worker's hash, and false takes its place in its chunk.
-- Returns whether a job went back to its queue for want of a free slot.
local function screen(hash, order, chunks)
  local queues, cancelling = order.queues, call("EXISTS", key.cancels) == 1
  local kept, blocked, returns = 0, {}, {}
  for _, chunk in ipairs(chunks) do
    local number, raws = unpack(chunk)
    local queue = queues[number % #queues + 1]
    for n = #raws, 1, -1 do
      local raw, fate = raws[n], blocked[queue]
      local job, jid = tied(raw), cancelling and field(raw, "jid", "string")
      if jid and call("HEXISTS", key.cancels, jid) == 1 then
        call("HSET", key.cancels, jid, "cancelled")
        fate = "cancelled"
      elseif job and not fate then
        job.queue = queue
        fate = ask(job, "drops") and "cancelled" or ask(job, "holds", kept < (order.free or 0) and "free" or "none")
      end
      if fate == "slot" then
        blocked[queue], returns[#returns + 1], raws[n] = fate, { queue, raw, number }, false
      elseif fate then
        call("HDEL", hash, number)
        raws[n] = false
        if fate == "cancelled" then announce(job, fate) end
      else
        kept = kept + 1
        announce(job, "running")
      end
      number = number + #queues
    end
  end
  for i = #returns, 1, -1 do
    put_back(returns[i][1], returns[i][2])
    call("HDEL", hash, returns[i][3])
  end
  return #returns > 0
end

-- Returns the chunks as {number of the oldest, payloads newest first}, whether jobs are left, what is paused,
-- whether the chunks may have gaps, and whether a job waits for a free slot.
local function claim(hash, order)
  local queues, source = order.queues, order.alone and key.suspects or key.queue
  local lengths, paused = lengths_of(queues, source)
  for i, budget in ipairs(order.budgets or {}) do lengths[i] = math.min(lengths[i], budget) end
  local chunks, more, serial = {}, 0, order.serial
  for i, share in ipairs(shares_of(order.want, lengths, order.weights, order.spin)) do
    local taken = share == 0 and 0 or in_chunks(share, function(count)
      local raws, entries = call("LRANGE", source .. queues[i], -count, -1), {}
      local number = serial * #queues + i - 1
      chunks[#chunks + 1], serial = { number, raws }, serial + count
      for n = 1, count do
        entries[2 * n - 1], entries[2 * n] = number + (count - n) * #queues, raws[n]
      end
      call("HSET", hash, unpack(entries))
      call("LTRIM", source .. queues[i], 0, -count - 1)
      return raws
    end)
    if taken < lengths[i] then
      more = 1
      if taken > 0 then ring(queues[i]) end
    end
  end
  local screened = #chunks > 0 and call("EXISTS", key.tied, key.cancels) > 0
  local wants_slot = screened and screen(hash, order, chunks)
  return chunks, wants_slot and 1 or more, paused, screened, wants_slot
end
