-- Takes jobs from queues into a worker's hash. A claim's number, modulo the count of the worker's queues,
-- tells which queue it came from.
--include lib/base
--include lib/landing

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

-- Up to `count` jobs from the front of a list, the oldest first: one, and more while the budget lasts.
-- They are read singly, since Redis tells a payload's size only by handing it over.
local function read_front(list, count)
  local raws, left = {}, budget
  for n = 1, count do
    local raw = call("LINDEX", list, -n)
    raws[n], left = raw, left - #raw
    if left <= 0 then break end
  end
  budget = left
  return raws
end

-- The queue to begin with. Large jobs may spend the budget there, so weighted queues take turns.
local function first_queue(shares, order)
  if not order.weights then return 1 end
  local total = 0
  for i = 1, #shares do total = total + shares[i] end
  local place = total * order.spin
  for i = 1, #shares do
    place = place - shares[i]
    if place < 0 then return i end
  end
  return 1
end

-- Returns the chunks as {number of the oldest, payloads newest first}, whether jobs are left, and what is paused.
-- `stubs_for` may stand in for reading the jobs.
local function claim(hash, order, stubs_for)
  local queues, source = order.queues, order.alone and key.suspects or key.queue
  local lengths, paused = lengths_of(queues, source)
  for i, most in ipairs(order.budgets or {}) do lengths[i] = math.min(lengths[i], most) end
  local shares = shares_of(order.want, lengths, order.weights, order.spin)
  local chunks, more, serial, step = {}, 0, order.serial, #queues
  local first = first_queue(shares, order)
  for turn = 0, step - 1 do
    local i, taken = (first + turn - 1) % step + 1, 0
    if shares[i] > 0 and (#chunks == 0 or has_budget()) then
      local number, list, entries = serial * step + i - 1, source .. queues[i], {}
      local raws = stubs_for and stubs_for(list, shares[i], order.aside .. "-" .. #chunks .. "-")
        or read_front(list, shares[i])
      taken = #raws
      chunks[#chunks + 1], serial = { number, raws }, serial + taken
      for n = 1, taken do entries[2 * n - 1], entries[2 * n] = number + (n - 1) * step, raws[n] end
      for n = 1, taken do raws[n] = entries[2 * (taken + 1 - n)] end
      call("HSET", hash, unpack(entries))
      call("LTRIM", list, 0, -taken - 1)
    end
    if taken < lengths[i] then
      more = 1
      if taken > 0 then ring(queues[i]) end
    end
  end
  return chunks, more, paused
end
