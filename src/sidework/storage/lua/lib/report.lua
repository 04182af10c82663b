-- What Sidekiq's API and pages expect of a process.
--include lib/base

local function in_parts(command, hash, words)
  for at = 1, #words, 1000 do call(command, hash, unpack(words, at, math.min(at + 999, #words))) end
end

-- `fields` and `work` are lists of names and values. `work` has the slots whose job has changed,
-- and `ended` those whose entry is out of date. Without `ended`, all are.
local function report(worker, fields, work, ended)
  local process = key.process .. worker
  try("SADD", key.processes, worker)
  call("HSET", process, "beat", decimal(now()), unpack(fields))
  call("EXPIRE", process, 60)
  -- Sidekiq renamed this hash in 6.4.2.
  for _, hash in ipairs({ process .. ":work", process .. ":workers" }) do
    if ended then in_parts("HDEL", hash, ended) else call("UNLINK", hash) end
    in_parts("HSET", hash, work or {})
    call("EXPIRE", hash, 60)
  end
  return call("RPOP", process .. "-signals", 10) or {}
end
