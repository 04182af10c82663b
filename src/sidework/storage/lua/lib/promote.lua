-- Moves due jobs from `retry` and `schedule` to their queues, whichever worker serves those.
--include lib/places

-- A job's queue, and its payload with `enqueued_at` set. Nothing if it is no job.
local function stamped(raw, stamp)
  -- A delayed job as sidework writes it, which a million may be, needs no scan.
  local queue = byte(raw, -1) == 125 and match(raw, '^{"jid":"%x+","queue":"([^"\\]+)","class":')
  if queue and not find(raw, "nqueued_at", 1, true) then
    return queue, sub(raw, 1, -2) .. ',"enqueued_at":' .. stamp .. "}"
  end
  if is_job(raw) then return field(raw, "queue", "string") or "default", with_field(raw, "enqueued_at", stamp) end
end

local function promote_jobs(set)
  local stamp, raws, by_queue = decimal(now()), {}, {}
  for rank = 0, math.min(call("ZCOUNT", set, "-inf", now()), 1000) - 1 do
    local due = call("ZRANGE", set, rank, rank)[1]
    local queue, raw = stamped(due, stamp)
    raws[rank + 1] = due
    if queue then
      local jobs = by_queue[queue] or {}
      by_queue[queue], jobs[#jobs + 1] = jobs, raw
    else
      to_dead(due)
    end
    spend(2 * #due) -- It is read, and then written anew.
    if not has_budget() then break end
  end
  for queue, jobs in pairs(by_queue) do
    if to_queue("LPUSH", queue, jobs, 1, #jobs) then
      for _, raw in ipairs(jobs) do to_dead(raw) end
    else
      for _, raw in ipairs(jobs) do announce(tied(raw), "queued") end
    end
  end
  if #raws > 0 then call("ZREM", set, unpack(raws)) end
end

local function call_timers()
  for _, timer in ipairs(call("ZRANGE", key.timers, "-inf", now(), "BYSCORE", "LIMIT", 0, 200)) do
    local kind, id = string.match(timer, "(%S+) (.*)")
    call("ZREM", key.timers, timer)
    react(kind, "due", id)
    spend(4000)
    if not has_budget() then break end
  end
end

-- Whether anything in a set is due by then. Asking for its first score would read a payload.
local function is_due(set, time)
  return (tonumber(try("ZCOUNT", set, "-inf", time)) or 0) > 0
end

-- When a set's first entry is due, to a tenth of a millisecond and never early. A worker asks every
-- second, so anything further away than HORIZON counts as due then.
local HORIZON = 4
local function first_due(set)
  local early, late = now(), now() + HORIZON
  if is_due(set, early) then return early end
  if not is_due(set, late) then return call("EXISTS", set) == 1 and late or math.huge end
  while late - early > 1e-4 do
    local middle = (early + late) / 2
    if is_due(set, middle) then late = middle else early = middle end
  end
  return late
end

-- Returns when the next job or timer is due, or false if none waits.
local function promote()
  local sets, next_due = {}, math.huge
  for _, set in ipairs({ key.timers, key.retry, key.schedule }) do
    if call("EXISTS", set) == 1 then sets[#sets + 1] = set end
  end
  local first = math.floor(now() * 1e6) -- One may spend the budget, so they take turns.
  for turn = 1, #sets do
    local set = sets[(first + turn) % #sets + 1]
    if has_budget() and is_due(set, now()) then
      if set == key.timers then call_timers() else promote_jobs(set) end
    end
  end
  for _, set in ipairs(sets) do next_due = math.min(next_due, first_due(set)) end
  return next_due < math.huge and decimal(next_due)
end
