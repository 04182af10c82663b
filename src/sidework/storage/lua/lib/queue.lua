-- Queues. A queue is Sidekiq's list, with the front (the next job to run) at the right.
-- Quarantined jobs wait in a second list, which only isolated workers read.
--
-- Scripts add and claim jobs through this module and its part, lib/queue/push.lua. Other code that
-- depends on the layout is listed in CONTRIBUTING.md, under "Changing how a queue is stored".
local budget = require("lib/budget")
local pushing = require("lib/queue/push")

-- Adds raws[first..last] at the front, so that the last runs next. Returns as `push` does.
local function push_front(name, raws, first, last)
  local length = try("RPUSH", key.queue .. name, unpack(raws, first, last))
  return pushing.after_push(name, last - first + 1, length)
end

-- Moves up to `count` jobs from the front into a worker's hash: one, and more while the budget
-- lasts. Returns their payloads, the newest first. The queue must have that many jobs.
--
-- `into` has:
--   hash          the worker's hash
--   number, step  the claims are numbered `number`, `number + step` and so on
--   quarantined   whether to take quarantined jobs
--   read          optional: read(list, n) returns what to store for the nth job, and its cost
local function take(name, count, into)
  -- The indexes are text, because Redis is slow to format a number. There are few of them, because
  -- it is also slow to find an entry far from the end of a list.
  local indexes = {
    "-1", "-2", "-3", "-4", "-5", "-6", "-7", "-8", "-9", "-10", "-11", "-12", "-13", "-14", "-15",
    "-16", "-17", "-18", "-19", "-20", "-21", "-22", "-23", "-24", "-25", "-26", "-27", "-28",
    "-29",
  }
  local list = into.quarantined and key.quarantine .. name or key.queue .. name
  local number, step, read = into.number, into.step, into.read
  local raws, fields, taken, left = {}, {}, 0, budget.left
  repeat
    local group = math.min(count - taken, #indexes)
    -- Jobs are read one at a time, because the only way to learn a payload's size is to read it.
    for n = 1, group do
      local raw, cost
      if read then
        raw, cost = read(list, n)
      else
        raw = call("LINDEX", list, indexes[n])
      end
      raws[taken + n] = raw
      fields[2 * n - 1], fields[2 * n] = number, raw
      number = number + step
      left = left - (cost or #raw)
      if left <= 0 then
        group = n
        break
      end
    end
    call("HSET", into.hash, unpack(fields, 1, 2 * group))
    call("LTRIM", list, "0", indexes[group + 1] or -group - 1)
    taken = taken + group
  until taken == count or left <= 0
  budget.left = left
  for n = 1, taken / 2 do
    raws[n], raws[taken + 1 - n] = raws[taken + 1 - n], raws[n]
  end
  return raws
end

-- Returns the number of jobs, or of quarantined jobs. A key of the wrong type counts as empty.
local function length(name, quarantined)
  return tonumber(try("LLEN", quarantined and key.quarantine .. name or key.queue .. name)) or 0
end

-- Returns the payload of the nth job from the front, or nil.
local function peek(name, n)
  local raw = try("LINDEX", key.queue .. name, -n)
  return type(raw) == "string" and raw or nil
end

-- Removes some jobs from each end.
local function trim(name, from_front, from_back)
  call("LTRIM", key.queue .. name, from_back, -from_front - 1)
end

-- Returns the keys of all the lists in which a job of this queue can wait.
local function lists(name)
  return { key.wakeup_list .. name, key.quarantine .. name, key.queue .. name }
end

return {
  push = pushing.push,
  push_front = push_front,
  after_push = pushing.after_push,
  notify = pushing.notify,
  take = take,
  length = length,
  peek = peek,
  trim = trim,
  lists = lists,
}
