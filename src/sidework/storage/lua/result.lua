#!lua flags=allow-oom
-- Returns a job's result hash. Until the job ends, it also signs an inbox up to hear of that end.
-- ARGV: the jid, and the inbox.
--include lib/base

local hash = key.result .. ARGV[1]
if call("PTTL", hash) == -1 then
  local waiters = call("HGET", hash, "waiters") or ""
  if not string.find(waiters, ARGV[2], 1, true) then
    -- The latest hundred or so. One that has dropped out and still waits asks again.
    call("HSET", hash, "waiters", string.sub(waiters, -1900) .. ARGV[2] .. " ")
  end
end
return call("HGETALL", hash)
