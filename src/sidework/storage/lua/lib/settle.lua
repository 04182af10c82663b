-- Ends claims. Each move first proves that the claim is still held, so a late or repeated call does nothing.
--include lib/places

local function keep_running(hash, number, held, notes)
  local job = take_notes(held, notes)
  if job and job.raw ~= held then call("HSET", hash, number, job.raw) end
  announce(job, "running")
end

-- `raw` is the worker's rewrite of the payload, or "". Ties are never the worker's to rewrite.
local function move(queue, held, raw, state, delay, notes)
  local job = take_notes(held, notes)
  if raw == "" then
    raw = job and job.raw or held
  elseif job then
    raw = with_field(raw, "ties", job.text)
    job.raw = raw
  end
  if not GONE[state] and (is_cancelled(held) or job and ask(job, "drops")) then state = "cancelled" end
  if state == "waiting" then
    job.queue = queue
    if ask(job, "holds") then return end
    state = "queued"
  end
  if state == "queued" then return put_back(queue, raw) end
  if state == "dead" then return to_dead(raw) end
  if state == "scheduled" then to_timed(key.schedule, raw, now() + delay) end
  if state == "retrying" then to_timed(key.retry, raw, now() + delay) end
  announce(job, state)
end

-- order.moves has {claim, state, delay, failed, notes} for ARGV[2...], each a new payload or "".
-- Returns how many attempts have ended, and how many of those failed.
local function settle(hash, order)
  local moves, processed, failures = order.moves, 0, 0
  for i, each in ipairs(moves) do
    local number, state, delay, failed, notes = unpack(each)
    local held = call("HGET", hash, number)
    if held and state == "running" then
      keep_running(hash, number, held, notes)
    elseif held then
      move(order.queues[number % #order.queues + 1], held, ARGV[i + 1], state, delay, notes)
      call("HDEL", hash, number)
      if failed then failures = failures + 1 end
      if failed or state == "succeeded" then processed = processed + 1 end
    end
  end
  return processed, failures
end
