-- Decides how many jobs a worker gets from each of its queues, and claims them. A claim's number,
-- modulo the number of the worker's queues, is the index of the queue that the job came from.
local budget = require("lib/budget")
local queue = require("lib/queue")

-- Returns the length of each queue, and the indexes (from 0) of the paused queues, which count
-- as empty.
local function lengths_of(names, quarantined)
  local lengths, paused = {}, {}
  local any_paused = call("EXISTS", key.paused) == 1
  for i = 1, #names do
    if any_paused and try("SISMEMBER", key.paused, names[i]) == 1 then
      lengths[i] = 0
      paused[#paused + 1] = i - 1
    else
      lengths[i] = queue.length(names[i], quarantined)
    end
  end
  return lengths, paused
end

-- Splits `want` among the queues, emptying each before it takes from the next.
local function strict_shares(want, lengths)
  local shares = {}
  for i = 1, #lengths do
    shares[i] = math.min(want, lengths[i])
    want = want - shares[i]
  end
  return shares
end

-- Splits `want` among the queues by weight. What a short queue cannot supply is split again.
-- `spin` varies evenly over [0, 1) from call to call. It rounds the shares, so that they follow
-- the weights even when each call takes a single job.
local function weighted_shares(want, lengths, weights, spin)
  local shares = {}
  for i = 1, #lengths do shares[i] = 0 end
  while want > 0 do
    local total_weight = 0
    for i = 1, #lengths do
      if shares[i] < lengths[i] then total_weight = total_weight + weights[i] end
    end
    if total_weight == 0 then break end
    local to_split, weight_so_far, offered = want, 0, 0
    for i = 1, #lengths do
      if shares[i] < lengths[i] then
        weight_so_far = weight_so_far + weights[i]
        local offered_so_far = math.floor(to_split * weight_so_far / total_weight + spin)
        local extra = math.min(offered_so_far - offered, lengths[i] - shares[i], want)
        shares[i] = shares[i] + extra
        want = want - extra
        offered = offered_so_far
      end
    end
  end
  return shares
end

-- Chooses the weighted queue to start with. They take turns, because large jobs in the first may
-- use up the budget.
local function first_weighted_queue(shares, spin)
  local total = 0
  for i = 1, #shares do total = total + shares[i] end
  local position = total * spin
  for i = 1, #shares do
    position = position - shares[i]
    if position < 0 then return i end
  end
  return 1
end

-- Claims jobs for an exchange request. `read` is optional, and is passed to `queue.take`.
-- Returns:
--   chunks  for each queue that had jobs, {the oldest claim's number, the payloads newest first}
--   more    whether jobs are left
--   paused  the indexes (from 0) of the paused queues
local function claim(hash, request, read)
  local names, max_per_queue = request.queues, request.budgets
  local lengths, paused = lengths_of(names, request.isolated)
  if max_per_queue then
    for i = 1, #max_per_queue do lengths[i] = math.min(lengths[i], max_per_queue[i]) end
  end

  local shares, first
  if request.weights then
    shares = weighted_shares(request.want, lengths, request.weights, request.spin)
    first = first_weighted_queue(shares, request.spin)
  else
    shares, first = strict_shares(request.want, lengths), 1
  end

  local chunks, more, serial = {}, false, request.serial
  for turn = 0, #names - 1 do
    local i, taken = (first + turn - 1) % #names + 1, 0
    if shares[i] > 0 and (#chunks == 0 or budget.remains()) then
      local number = serial * #names + i - 1
      local raws = queue.take(names[i], shares[i], {
        hash = hash, number = number, step = #names, quarantined = request.isolated, read = read,
      })
      chunks[#chunks + 1] = { number, raws }
      taken = #raws
      serial = serial + taken
    end
    if taken < lengths[i] then
      more = true
      if taken > 0 then queue.notify(names[i]) end
    end
  end
  return chunks, more, paused
end

return { lengths_of = lengths_of, claim = claim }
