-- One job for each key. The tie is {key, ends = "finished" | "started" | "due"}, and maybe debounce and max_wait.

-- Gives the holder, if it still waits in `schedule`, this call's arguments and a new quiet time.
-- From the first such call on, its payload says how far it can be put off.
local function replace(job, tie, holder)
  local old = call("HGET", key.debounced, tie.key)
  local due = old and call("ZSCORE", key.schedule, old)
  if not due then return false end
  local due_by = field(old, "due_by", "number") or due - tie.debounce + (tie.max_wait or tie.debounce)
  local raw = with_field(with_field(job.raw, "jid", cjson.encode(holder)), "ties", tied(old).text)
  raw = with_field(raw, "due_by", decimal(due_by))
  to_timed(key.schedule, raw, math.min(now() + tie.debounce, due_by))
  if raw ~= old then call("ZREM", key.schedule, old) end
  call("HSET", key.debounced, tie.key, raw)
  set_timer("expires", holder, deadline_of(job))
  return true
end

features.unique = {
  admits = function(job, tie)
    local holder = call("HGET", key.locks, tie.key)
    if not holder or holder == job.jid or expire_if_due(holder) then return end
    if job.new and tie.debounce and not replace(job, tie, holder) and tie.ends == "due" then return end
    return "its unique key is held by the job " .. holder
  end,

  -- If the holder waits for a retry, that attempt is made now, in place of the tick's job.
  skipped = function(_, tie)
    local holder = call("HGET", key.locks, tie.key)
    local due = holder and call("ZSCORE", key.timers, "unique " .. holder)
    if not due or tonumber(due) <= now() then return end
    for offset = 0, 99 do -- Other retries are seldom due in the same microsecond.
      local raw = call("ZRANGE", key.retry, due, due, "BYSCORE", "LIMIT", offset, 1)[1]
      if not raw then return end
      if field(raw, "jid", "string") == holder then return to_timed(key.retry, raw, now()) end
    end
  end,

  moved = function(job, tie, state)
    -- This timer calls nothing. It records where in `retry` the job is, for as long as it is there.
    if state == "retrying" and tie.ends == "finished" then
      set_timer("unique", job.jid, tonumber(call("ZSCORE", key.retry, job.raw)))
    elseif not job.new and (job.raw == "{}" or find(job.raw, '_class"', 1, true)) then
      set_timer("unique", job.jid, nil)
    end
    if job.new or job.revived then
      call("HSET", key.locks, tie.key, job.jid)
      if job.new and tie.debounce then call("HSET", key.debounced, tie.key, job.raw) end
    elseif (state == "queued" or state == "waiting") and tie.ends == "started" and not job.ties.state then
      call("HSETNX", key.locks, tie.key, job.jid) -- It will start afresh, so it stands for later calls again.
    elseif job.gone or state == "dead" or tie.ends == "started" and state == "running" or tie.debounce then
      if call("HGET", key.locks, tie.key) ~= job.jid then return end
      if state == "scheduled" then -- An operator has moved it, and later calls must still find it.
        return call("HEXISTS", key.debounced, tie.key) == 1 and call("HSET", key.debounced, tie.key, job.raw)
      end
      if tie.debounce then call("HDEL", key.debounced, tie.key) end
      if job.gone or state == "dead" or tie.ends ~= "finished" then call("HDEL", key.locks, tie.key) end
    end
  end,
}
