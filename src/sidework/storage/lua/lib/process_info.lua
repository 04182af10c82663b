-- Keeps the keys through which Sidekiq's API and web pages see a process.
local call_in_parts = require("lib/call_in_parts")
local clock = require("lib/clock")

local TTL = 60

-- Writes a process's details, and returns the signals that have been sent to it.
--   fields  the names and values for its hash
--   work    the names and values for the slots whose job has changed
--   ended   the slots whose entries are out of date, or nil if all are
local function publish(identity, fields, work, ended)
  local process = key.process .. identity
  try("SADD", key.processes, identity)
  call("HSET", process, "beat", clock.format(clock.now()), unpack(fields))
  call("EXPIRE", process, TTL)
  -- Sidekiq renamed this hash in 6.4.2.
  for _, hash in ipairs({ process .. ":work", process .. ":workers" }) do
    if ended then
      call_in_parts("HDEL", hash, ended)
    else
      call("UNLINK", hash)
    end
    call_in_parts("HSET", hash, work or {})
    call("EXPIRE", hash, TTL)
  end
  return call("RPOP", process .. "-signals", 10) or {}
end

-- Renews a process's heartbeat, if it is still listed.
local function renew(identity)
  local process = key.process .. identity
  if call("EXPIRE", process, TTL) == 1 then
    call("HSET", process, "beat", clock.format(clock.now()))
  end
end

return { publish = publish, renew = renew }
