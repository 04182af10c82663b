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

-- Redis is slow to turn a number into text, and to find an entry far from a list's end.
local FRONT = {
  "-1", "-2", "-3", "-4", "-5", "-6", "-7", "-8", "-9", "-10", "-11", "-12", "-13", "-14", "-15",
  "-16", "-17", "-18", "-19", "-20", "-21", "-22", "-23", "-24", "-25", "-26", "-27", "-28", "-29",
}

-- Moves up to `count` jobs from the front of a list into a hash, as claims `number`,
-- `number + step` and so on: one job, and more while the budget lasts. They are read singly, since
-- Redis tells a payload's size only by handing it over. Returns the payloads, the newest first.
local function take_front(list, count, hash, number, step, stub_for)
  local raws, entries, taken, left = {}, {}, 0, budget
  repeat
    local group = math.min(count - taken, #FRONT)
    for n = 1, group do
      local raw, size
      if stub_for then raw, size = stub_for(list, n) else raw = call("LINDEX", list, FRONT[n]) end
      raws[taken + n], entries[2 * n - 1], entries[2 * n] = raw, number, raw
      number, left = number + step, left - (size or #raw)
      if left <= 0 then
        group = n
        break
      end
    end
    call("HSET", hash, unpack(entries, 1, 2 * group))
    call("LTRIM", list, "0", -group - 1)
    taken = taken + group
  until taken == count or left <= 0
  budget = left
  for n = 1, taken / 2 do raws[n], raws[taken + 1 - n] = raws[taken + 1 - n], raws[n] end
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
-- `stub_for` may stand in for reading the jobs.
local function claim(hash, order, stub_for)
  local queues, source = order.queues, order.alone and key.suspects or key.queue
  local lengths, paused = lengths_of(queues, source)
  for i, most in ipairs(order.budgets or {}) do lengths[i] = math.min(lengths[i], most) end
  local shares = shares_of(order.want, lengths, order.weights, order.spin)
  local chunks, more, serial, step = {}, 0, order.serial, #queues
  local first = first_queue(shares, order)
  for turn = 0, step - 1 do
    local i, taken = (first + turn - 1) % step + 1, 0
    if shares[i] > 0 and (#chunks == 0 or has_budget()) then
      local number = serial * step + i - 1
      local raws = take_front(source .. queues[i], shares[i], hash, number, step, stub_for)
      taken = #raws
      chunks[#chunks + 1], serial = { number, raws }, serial + taken
    end
    if taken < lengths[i] then
      more = 1
      if taken > 0 then ring(queues[i]) end
    end
  end
  return chunks, more, paused
end
