#!lua flags=allow-oom
-- Reads a job's result hash. If the job has not ended, also registers an inbox to be told when it
-- does.
--
-- ARGV: jid, the inbox's id.
-- Reply: the hash's names and values. If the job will expire unless it starts, they include
--   "expires_in", the seconds until then.
local clock = require("lib/clock")
local schedule = require("lib/schedule")

-- Room for about a hundred inboxes. One that is dropped and still waits will register again.
local MAX_WAITERS_BYTES = 1900

local jid, inbox = ARGV[1], ARGV[2]
local hash = key.result .. jid

local deadline = schedule.timer_due("expires", jid)
if deadline and deadline <= clock.now() then -- There may be no worker to fire the timer.
  require("lib/transitions").expire_if_due(jid)
end

local is_unfinished = call("PTTL", hash) == -1
if is_unfinished then
  local waiters = call("HGET", hash, "waiters") or ""
  if not waiters:find(inbox, 1, true) then
    call("HSET", hash, "waiters", waiters:sub(-MAX_WAITERS_BYTES) .. inbox .. " ")
  end
end

local fields = call("HGETALL", hash)
if deadline and deadline > clock.now() and #fields > 0 then
  fields[#fields + 1] = "expires_in"
  fields[#fields + 1] = clock.format(deadline - clock.now())
end
return fields
