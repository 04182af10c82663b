-- Ends claims. Each move first proves that the claim is still held, so a late or repeated call does nothing.
--include lib/aside
--include lib/places

local function keep_running(hash, number, held, notes)
  local job = take_notes(tied(held), held, notes)
  if job and job.raw ~= held then call("HSET", hash, number, job.raw) end
  announce(job, "running")
end

-- `raw` is the worker's rewrite of the payload, or "". Ties are never the worker's to rewrite.
local function move(queue, held, raw, state, delay, notes)
  spend(#held)
  local job = take_notes(tied(held), held, notes)
  if raw == "" then
    raw = job and job.raw or held
  elseif job then
    raw = with_field(raw, "ties", job.text)
    job.raw = raw
  end
  if state == "unstarted" then
    if job then ask(job, "unclaimed") end
    state = "queued"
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

-- Ends claims that have succeeded, in a few calls for them all. Returns how many were held.
local function acknowledge(hash, first, last, notes)
  local jobs, count, raws = {}, 0, call("HMGET", hash, unpack(ARGV, first, last))
  for i = 1, #raws do
    local held, note = raws[i], notes and notes[i]
    local job = held and tied(held)
    if held and not job then
      held = held_in(hash, ARGV[first + i - 1])
      job = tied(held)
    end
    if job then job.gone = true end
    if held and note then job = take_notes(job, held, note) end
    if job then count, jobs[count + 1] = count + 1, job end
  end
  local ended = call("HDEL", hash, unpack(ARGV, first, last))
  announce_gone(jobs, "succeeded")
  return ended
end

-- order.moves has {claim, state, delay, failed, notes} for ARGV[2...], each a new payload or "".
-- Returns the index of the next argument, how many attempts have ended, and how many of those failed.
local function settle(hash, order)
  local moves, succeeded, failures = order.moves or {}, 0, 0
  for i = 1, #moves do
    local number, state, delay, failed, notes = unpack(moves[i])
    local queue, raw = order.queues[number % #order.queues + 1], ARGV[i + 1]
    -- A plain job that comes back rewritten need not be read from behind its stub.
    local held, list, was_aside
    if #raw > 16000 and not notes then held, list = stub_in(hash, number) end
    if not list or tied(raw) then
      list, held, was_aside = nil, held_in(hash, number)
    end
    if held and state == "running" then
      keep_running(hash, number, held, notes)
    elseif was_aside and aside_of(raw) then -- The stub itself was in the queue, and is no job to the worker.
      put_back(queue, held)
      call("HDEL", hash, number)
    elseif held then
      move(queue, held, raw, state, delay, notes)
      call("HDEL", hash, number)
      if list then call("UNLINK", list) end
      if failed then failures = failures + 1 end
    end
  end
  local first, count = 2 + #moves, order.tied_acks or 0
  if count > 0 then succeeded = acknowledge(hash, first, first + count - 1, order.notes) end
  return first + count, succeeded + failures, failures
end
