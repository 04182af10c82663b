#!lua flags=allow-oom
-- Records some periodic schedules, and enqueues the job for the latest tick of each, unless another
-- worker has. The last tick is kept by call, not by schedule, so if an old and a new schedule of
-- one call share a tick, it fires once. A new schedule fires no tick from before it was recorded.
--
-- ARGV: the digest of the worker's set of schedules, and then five values for each schedule: its
--   id ("CALL SCHEDULE"), its description, the tick in epoch seconds, the route, and the payload.
-- Reply: 1, or -1 if one of the ticks is still in the future by Redis's clock.
local clock = require("lib/clock")
local events = require("lib/events")
local moves = require("lib/moves")
local ties = require("lib/ties")

local digest, now = ARGV[1], clock.now()

local function append_pair(list, first, second)
  list[#list + 1] = first
  list[#list + 1] = second
end

-- Returns the schedules in ARGV, with when each was first recorded and its call's last tick.
local function read_schedules()
  local schedules, fields = {}, {}
  for at = 2, #ARGV, 5 do
    local id, call_id = ARGV[at], ARGV[at]:match("^%S+")
    schedules[#schedules + 1] = {
      id = id,
      call_id = call_id,
      description = ARGV[at + 1],
      tick = ARGV[at + 2],
      route_json = ARGV[at + 3],
      payload_index = at + 4,
    }
    append_pair(fields, "since " .. id, call_id)
  end
  local stored = call("HMGET", key.periodic, unpack(fields))
  for i, schedule in ipairs(schedules) do
    schedule.since = tonumber(stored[2 * i - 1])
    schedule.last_tick = tonumber(stored[2 * i]) or 0
  end
  return schedules
end

-- Records that the schedules are in use, with one command for each key.
local function record(schedules)
  local time = clock.format(now)
  local ids, fields, scored_ids, scored_calls = {}, {}, {}, {}
  for i, schedule in ipairs(schedules) do
    ids[i] = schedule.id
    append_pair(fields, schedule.id, schedule.description)
    if not schedule.since then append_pair(fields, "since " .. schedule.id, time) end
    append_pair(scored_ids, time, schedule.id)
    append_pair(scored_calls, time, schedule.call_id)
  end
  call("HSET", key.periodic, unpack(fields))
  call("ZADD", key.schedules, unpack(scored_ids))
  call("ZADD", key.scheduled_calls, unpack(scored_calls))
  call("ZADD", key.schedule_sets, time, digest)
  call("SADD", key.schedule_set .. digest, unpack(ids))
end

local function fire(schedule)
  local index = schedule.payload_index
  local rejected = moves.enqueue(cjson.decode(schedule.route_json), ARGV, index, index)
  local skipped = #rejected > 0 and ties.parse(ARGV[index])
  if skipped then events.notify(skipped, "on_periodic_skip") end
  call("HSET", key.periodic, schedule.call_id, schedule.tick)
end

local schedules = read_schedules()
record(schedules)

local reply, fired = 1, {} -- `fired` has the ticks that this call has fired, by call id.
for _, schedule in ipairs(schedules) do
  local tick, last_tick = tonumber(schedule.tick), fired[schedule.call_id] or schedule.last_tick
  if tick > now then
    reply = -1
  elseif tick > math.max(schedule.since or now, last_tick) then
    fire(schedule)
    fired[schedule.call_id] = tick
  end
end
return reply
