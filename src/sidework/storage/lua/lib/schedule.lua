-- Adds to the sorted sets that are scored by due time: `schedule`, `retry` and `timers`.
-- lib/promote.lua takes out what is due.
local clock = require("lib/clock")

-- Adds a member. Workers check once a second, so they are notified only if it is due sooner.
local function add(set, member, due)
  call("ZADD", set, due, member)
  if due < clock.now() + 2 and call("ZRANK", set, member) == 0 then
    try("SPUBLISH", key.notifications, "due " .. clock.format(due))
  end
end

local function clear_timer(kind, id)
  call("ZREM", key.timers, kind .. " " .. id)
end

-- Arranges for a feature's `on_timer(id)` to be called at `due`. If that is nil, clears the timer.
local function set_timer(kind, id, due)
  if not due then return clear_timer(kind, id) end
  add(key.timers, kind .. " " .. id, due)
end

-- Returns when a timer is due, or nil if it is not set.
local function timer_due(kind, id)
  return tonumber(call("ZSCORE", key.timers, kind .. " " .. id))
end

return { add = add, set_timer = set_timer, clear_timer = clear_timer, timer_due = timer_due }
