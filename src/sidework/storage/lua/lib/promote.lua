-- Moves due jobs from `retry` and `schedule` to their queues, and fires due timers. Any worker
-- does this for all queues.
local budget = require("lib/budget")
local clock = require("lib/clock")
local events = require("lib/events")
local moves = require("lib/moves")
local payload = require("lib/payload")
local queue = require("lib/queue")
local ties = require("lib/ties")
local transitions = require("lib/transitions")

local MAX_JOBS, MAX_TIMERS = 1000, 200 -- In one call.
local TIMER_COST = 4000
local HORIZON = 4 -- Workers ask every second, so they need not know of times further off than this.
local CLOSE_BRACE = 125

-- Returns a job's queue, and its payload with "enqueued_at" set. Returns nil for an invalid job.
local function prepare(raw, enqueued_at)
  -- A fast path for a delayed job as sidework writes it, since a million may be due at once.
  local name = raw:byte(-1) == CLOSE_BRACE
    and raw:match('^{"jid":"%x+","queue":"([^"\\]+)","class":')
  if name and not raw:find("nqueued_at", 1, true) then
    return name, raw:sub(1, -2) .. ',"enqueued_at":' .. enqueued_at .. "}"
  end
  if not payload.is_job(raw) then return nil end
  return payload.queue(raw), payload.set(raw, "enqueued_at", enqueued_at)
end

local function promote_jobs(set)
  local enqueued_at, members, by_queue = clock.format(clock.now()), {}, {}
  for rank = 0, math.min(call("ZCOUNT", set, "-inf", clock.now()), MAX_JOBS) - 1 do
    local member = call("ZRANGE", set, rank, rank)[1]
    members[rank + 1] = member
    local name, raw = prepare(member, enqueued_at)
    if name then
      local raws = by_queue[name] or {}
      by_queue[name] = raws
      raws[#raws + 1] = raw
    else
      moves.to_dead(member)
    end
    budget.spend(2 * #member) -- It is read, and then written.
    if not budget.remains() then break end
  end

  for name, raws in pairs(by_queue) do
    local rejection = queue.push(name, raws, 1, #raws)
    for _, raw in ipairs(raws) do
      if rejection then
        moves.to_dead(raw)
      else
        transitions.emit(ties.parse(raw), "queued")
      end
    end
  end
  if #members > 0 then call("ZREM", set, unpack(members)) end
end

local function fire_timers()
  local due = call("ZRANGE", key.timers, "-inf", clock.now(), "BYSCORE", "LIMIT", 0, MAX_TIMERS)
  for _, timer in ipairs(due) do
    local kind, id = timer:match("(%S+) (.*)")
    call("ZREM", key.timers, timer)
    if kind then events.dispatch(kind, "on_timer", id) end
    budget.spend(TIMER_COST)
    if not budget.remains() then break end
  end
end

local function any_due_by(set, time)
  return (tonumber(try("ZCOUNT", set, "-inf", time)) or 0) > 0
end

-- Returns when a set's first member is due, rounded up by at most 0.1 ms, and HORIZON seconds from
-- now at the latest. It bisects, because asking for the first score would also read a payload.
local function first_due(set)
  local early, late = clock.now(), clock.now() + HORIZON
  if any_due_by(set, early) then return early end
  if not any_due_by(set, late) then return call("EXISTS", set) == 1 and late or math.huge end
  while late - early > 1e-4 do
    local middle = (early + late) / 2
    if any_due_by(set, middle) then
      late = middle
    else
      early = middle
    end
  end
  return late
end

-- Promotes what is due. Returns, as text, when the next job or timer is due, or nil if none waits.
return function()
  local sets = {}
  for _, set in ipairs({ key.timers, key.retry, key.schedule }) do
    if call("EXISTS", set) == 1 then sets[#sets + 1] = set end
  end

  -- One set may use up the budget, so they take turns to go first.
  local offset = math.floor(clock.now() * 1e6)
  for turn = 1, #sets do
    local set = sets[(offset + turn) % #sets + 1]
    if budget.remains() and any_due_by(set, clock.now()) then
      if set == key.timers then
        fire_timers()
      else
        promote_jobs(set)
      end
    end
  end

  local next_due = math.huge
  for _, set in ipairs(sets) do next_due = math.min(next_due, first_due(set)) end
  return next_due < math.huge and clock.format(next_due) or nil
end
