-- The moves that several scripts share: enqueue, requeue, and move to `dead`.
local clock = require("lib/clock")
local events = require("lib/events")
local payload = require("lib/payload")
local queue = require("lib/queue")
local schedule = require("lib/schedule")
local ties = require("lib/ties")
local transitions = require("lib/transitions")

local QUARANTINE_AFTER = 3 -- crashes

local dead_count = 0

local function to_dead(raw)
  dead_count = dead_count + 1 -- Sidekiq's API identifies an entry by its score, so each differs.
  call("ZADD", key.dead, clock.now() + dead_count / 1e6, raw)
  transitions.emit(ties.parse(raw), "dead")
end

-- Returns a job to the front of its queue. A job that keeps crashing its workers is quarantined,
-- unless it has a recorded failure: then the next worker only handles that, and does not run it.
local function requeue(name, raw)
  if payload.is_cancelled(raw) then return transitions.emit(ties.parse(raw), "cancelled") end
  local crashes = payload.get(raw, "crashes", "number") or 0
  if crashes >= QUARANTINE_AFTER and not payload.locate(raw, "verdict") then
    call("RPUSH", key.quarantine .. name, raw)
  else
    local rejection = queue.push_front(name, { raw }, 1, 1)
    if rejection then return to_dead(raw) end
  end
  transitions.emit(ties.parse(raw), "queued")
end

local function set_field_in_all(raws, first, last, name, json)
  for i = first, last do raws[i] = payload.set(raws[i], name, json) end
end

-- Adds raws[first..last] to `schedule` or to their queue. Returns their state, and a rejection if
-- Redis refuses them.
local function store(route, raws, first, last)
  local due = route.at or (route.delay and clock.now() + route.delay)
  if due and due > clock.now() then
    for i = first, last do
      schedule.add(key.schedule, raws[i], due + (i - first) / 1e6) -- Keeps them in order.
    end
    return "scheduled", nil
  end
  if due then set_field_in_all(raws, first, last, "enqueued_at", clock.format(clock.now())) end
  return "queued", queue.push(route.queue, raws, first, last)
end

-- Stores raws[index], which may have ties, unless a feature rejects it. Returns any rejection.
local function enqueue_tied(route, raws, index)
  local job = ties.parse(raws[index])
  if job then
    job.new = true
    local rejection = events.query(job, "before_enqueue")
    if rejection then return rejection end
  end
  local state, rejection = store(route, raws, index, index)
  if job and not rejection then
    job.raw = raws[index]
    transitions.emit(job, state)
  end
  return rejection
end

-- Enqueues the new jobs raws[first..last] by their route (see Route in core/payload.py). If the
-- route names a feature, they are passed to it as a command instead.
-- Returns { index, rejection } for each that was rejected.
local function enqueue(route, raws, first, last)
  if route.feature then
    local arguments = { unpack(raws, first, last) }
    local rejection = events.dispatch(route.feature, "on_command", route, arguments)
    return rejection and { { index = first, rejection = rejection } } or {}
  end

  if route.expires_in then
    set_field_in_all(raws, first, last, "expires_at", clock.format(clock.now() + route.expires_in))
  end
  local rejected = {}
  if route.tied then
    for i = first, last do
      local rejection = enqueue_tied(route, raws, i)
      if rejection then rejected[#rejected + 1] = { index = i, rejection = rejection } end
    end
  else
    local _, rejection = store(route, raws, first, last)
    if rejection then
      for i = first, last do rejected[#rejected + 1] = { index = i, rejection = rejection } end
    end
  end
  return rejected
end

-- Removes a job from a location, at a position that `scan.page` returned. Returns whether it was
-- still there.
local function remove(key_type, location, raw, position)
  if key_type == "zset" then return call("ZREM", location, raw) == 1 end
  if key_type == "hash" then return call("HDEL", location, position) == 1 end
  local is_in_left_half = tonumber(position) * 2 < call("LLEN", location)
  return call("LREM", location, is_in_left_half and 1 or -1, raw) == 1
end

return { enqueue = enqueue, requeue = requeue, to_dead = to_dead, remove = remove }
