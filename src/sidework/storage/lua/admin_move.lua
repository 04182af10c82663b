#!lua flags=allow-oom
-- Moves some jobs out of one location, for an operator. Jobs that have left it since they were
-- read are skipped.
--
-- ARGV: producer id, serial number, the new state ("queued", "scheduled", "dead" or "deleted"),
--   the location's type, its key, and then four values for each job: its payload, its position
--   (a depth, score or field), its new payload or "", and its new queue or due time.
-- Reply: { missing, rejected }. `missing` has the indexes (from 0) of the skipped jobs, and
--   `rejected` has { index, code, detail } for each job that may not move.
local clock = require("lib/clock")
local depth = require("lib/depth")
local events = require("lib/events")
local idempotent = require("lib/idempotent")
local moves = require("lib/moves")
local queue = require("lib/queue")
local schedule = require("lib/schedule")
local ties = require("lib/ties")
local transitions = require("lib/transitions")

local TOMBSTONE = "sidework: taken out"

local state, key_type, location = ARGV[3], ARGV[4], ARGV[5]
local missing, rejected = {}, {}

-- Returns the payload to store. So that a large one is not sent twice, storage/scan.py may replace
-- it with "\0EDGE AT TEXT". That means TEXT, with the old payload inserted after AT bytes, without
-- its first and last EDGE bytes.
local function expand(old, new)
  if new == "" then return old end
  local edge, at, text_start = new:match("^%z(%d+) (%d+) ()")
  if not edge then return new end
  local split = text_start + at
  return new:sub(text_start, split - 1) .. old:sub(edge + 1, -edge - 1) .. new:sub(split)
end

local function read_entries()
  local entries = {}
  for at = 6, #ARGV, 4 do
    entries[#entries + 1] = {
      index = #entries,
      old = ARGV[at],
      position = ARGV[at + 1],
      new = expand(ARGV[at], ARGV[at + 2]),
      target = ARGV[at + 3],
    }
  end
  return entries
end

local function pluck(entries, name)
  local values = {}
  for i = 1, #entries do values[i] = entries[i][name] end
  return values
end

local function reject(entry, rejection)
  rejected[#rejected + 1] = { entry.index, rejection.code, rejection.detail }
end

-- Returns how much an entry's depth has changed, or nil if it has left the list.
local function shift_of(entry)
  local found = depth.find(location, entry.old, tonumber(entry.position))
  return found and found - entry.position
end

-- Sets `present` and the current `position` for the entries that are still in the list.
local function locate_in_list(entries)
  local first, last = entries[1], entries[#entries]
  local shift = shift_of(last)
  if not shift and first ~= last then shift = shift_of(first) end
  if not shift then return end
  if first == last then -- It has just been found, and may be too large to read again.
    first.position, first.present = first.position + shift, true
    return
  end

  local depths = {} -- Lists, by payload, because jobs from other clients can be identical.
  for _, entry in ipairs(entries) do depths[entry.old] = {} end
  local start = math.max(first.position + shift, 0)
  for i, raw in ipairs(depth.read(location, start, last.position + shift - start + 1)) do
    if depths[raw] then table.insert(depths[raw], start + i - 1) end
  end
  for _, entry in ipairs(entries) do
    entry.position = table.remove(depths[entry.old], 1)
    entry.present = entry.position ~= nil
  end
end

local function locate_in_sorted_set(entries)
  local scores = call("ZMSCORE", location, unpack(pluck(entries, "old")))
  for i, entry in ipairs(entries) do entry.present = scores[i] ~= false end
end

local function remove_from_list(entries)
  -- Requeues may have changed their order, so the last is not always the deepest.
  local are_at_front = math.max(unpack(pluck(entries, "position"))) == #entries - 1
  if are_at_front then
    call("LTRIM", location, 0, -#entries - 1)
    return
  end
  -- Each LREM walks the list, so a single one removes them all. It is slower from the front.
  for _, entry in ipairs(entries) do call("LSET", location, -entry.position - 1, TOMBSTONE) end
  local is_near_front = entries[1].position * 2.5 < call("LLEN", location)
  call("LREM", location, is_near_front and -#entries or #entries, TOMBSTONE)
end

-- Moves a group of entries together. Features are told only when the whole group has moved,
-- because they may start other jobs.
local function move_group(entries)
  if #entries == 0 then return end
  if state == "queued" then
    local rejection = queue.push(entries[1].target, pluck(entries, "new"), 1, #entries)
    if rejection then
      for _, entry in ipairs(entries) do reject(entry, rejection) end
      return
    end
  elseif state == "scheduled" then
    for _, entry in ipairs(entries) do
      schedule.add(key.schedule, entry.new, tonumber(entry.target))
    end
  elseif state == "dead" then
    -- If Redis refuses writes to `dead`, this fails before any job has been removed.
    call("ZADD", key.dead, clock.now(), entries[1].new)
  end

  if key_type == "list" then
    remove_from_list(entries)
  elseif key_type == "zset" then
    call("ZREM", location, unpack(pluck(entries, "old")))
  else
    call("HDEL", location, unpack(pluck(entries, "position")))
  end

  for _, entry in ipairs(entries) do
    if state == "dead" then
      moves.to_dead(entry.new)
    else
      transitions.emit(entry.job, state)
    end
  end
end

return idempotent(function()
  local entries = read_entries()
  if key_type == "list" then
    locate_in_list(entries)
  elseif key_type == "zset" then
    locate_in_sorted_set(entries)
  end

  local is_reviving = location == key.dead and state ~= "deleted"
  local group = {}
  for _, entry in ipairs(entries) do
    entry.job = ties.parse(entry.new)
    local must_ask_features = is_reviving and entry.present and entry.job
    local changes_queue = state == "queued" and group[1] and group[1].target ~= entry.target
    -- Earlier jobs must have taken their locks before the features are asked about this one.
    -- And a hash belongs to a feature, which may move this job when it is told of an earlier one.
    if must_ask_features or changes_queue or key_type == "hash" then
      move_group(group)
      group = {}
    end
    if key_type == "hash" then
      entry.present = call("HGET", location, entry.position) == entry.old
    end

    local rejection = must_ask_features and events.query(entry.job, "before_enqueue")
    if not entry.present then
      missing[#missing + 1] = entry.index
    elseif rejection then
      reject(entry, rejection)
    else
      if must_ask_features then entry.job.revived = true end
      group[#group + 1] = entry
    end
  end
  move_group(group)
  return { missing, rejected }
end)
