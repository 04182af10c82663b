#!lua flags=allow-oom
-- Returns a job's result hash. Until the job ends, it also signs an inbox up to hear of that end.
-- If the job will expire unless it starts, `expires_in` has the seconds until then.
-- ARGV: the jid, and the inbox.
--include lib/base

local hash = key.result .. ARGV[1]
local deadline = tonumber(call("ZSCORE", key.timers, "expires " .. ARGV[1]))
if deadline and deadline <= now() then -- There may be no worker to notice.
  --include lib/places
  expire_if_due(ARGV[1])
end
if call("PTTL", hash) == -1 then
  local waiters = call("HGET", hash, "waiters") or ""
  if not string.find(waiters, ARGV[2], 1, true) then
    -- The latest hundred or so. One that has dropped out and still waits asks again.
    call("HSET", hash, "waiters", string.sub(waiters, -1900) .. ARGV[2] .. " ")
  end
end
local record = call("HGETALL", hash)
if deadline and deadline > now() and #record > 0 then
  record[#record + 1], record[#record + 2] = "expires_in", decimal(deadline - now())
end
return record
