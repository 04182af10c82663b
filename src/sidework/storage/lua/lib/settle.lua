-- Ends claims. Each move first proves that the claim is still held, so a late or repeated call does nothing.
--include lib/places

local function count(name, day, amount)
  if amount == 0 then return end
  try("INCRBY", key.stat .. name, amount)
  local daily = key.stat .. name .. ":" .. day
  if try("INCRBY", daily, amount) == amount then call("EXPIRE", daily, 5 * 365 * 86400) end
end

local function move(queue, raw, state, delay)
  if state == "queued" then
    put_back(queue, raw)
  elseif state == "scheduled" then
    to_timed(key.schedule, raw, now() + delay)
  elseif state == "retrying" then
    to_timed(key.retry, raw, now() + delay)
  elseif state == "dead" then
    to_dead(raw)
  end
end

-- order.moves has {claim, state, delay, failed} for ARGV[2...], each a new payload or "".
-- The rest of ARGV are claims that have simply succeeded.
local function settle(hash, order)
  local moves, processed, failures = order.moves or {}, 0, 0
  for i, each in ipairs(moves) do
    local number, state, delay, failed = unpack(each)
    local held = call("HGET", hash, number)
    if held then
      move(order.queues[number % #order.queues + 1], ARGV[i + 1] ~= "" and ARGV[i + 1] or held, state, delay)
      call("HDEL", hash, number)
      if failed then failures = failures + 1 end
      if failed or state == "succeeded" then processed = processed + 1 end
    end
  end
  if #ARGV > #moves + 1 then processed = processed + call("HDEL", hash, unpack(ARGV, #moves + 2)) end
  count("processed", order.day, processed)
  count("failed", order.day, failures)
end
