-- What Sidekiq's API and pages expect of a process.
--include lib/base

-- `fields` and `work` are lists of names and values; `work` is absent while it has not changed.
local function report(worker, fields, work)
  local process = key.process .. worker
  try("SADD", key.processes, worker)
  call("HSET", process, "beat", decimal(now()), unpack(fields))
  call("EXPIRE", process, 60)
  -- Sidekiq renamed this hash in 6.4.2.
  for _, hash in ipairs({ process .. ":work", process .. ":workers" }) do
    if work then call("DEL", hash) end
    for at = 1, work and #work or 0, 1000 do call("HSET", hash, unpack(work, at, math.min(at + 999, #work))) end
    call("EXPIRE", hash, 60)
  end
  return call("RPOP", process .. "-signals", 10) or {}
end
