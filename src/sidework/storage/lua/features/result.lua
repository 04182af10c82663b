-- Keeps a job's state, progress and result. The tie is for how many seconds after its end.
local function name_of(job) return field(job.raw, "wrapped", "string") or field(job.raw, "class", "string") end

features.result = {
  noted = function(job, keep, note)
    local hash = key.result .. job.jid
    if not keep then call("HSET", hash, "name", name_of(job)) end
    if note.fields then call("HSET", hash, unpack(note.fields)) end
    return keep or note.keep
  end,

  moved = function(job, keep, state)
    local hash = key.result .. job.jid
    if job.new and job.ties.described then call("HSET", hash, "payload", job.raw) end
    if job.new then return call("HSET", hash, "state", state, "name", name_of(job)) end
    -- Deleting a dead job changes nothing about how it ended.
    if state == "deleted" and call("PTTL", hash) ~= -1 then return end
    call("HSET", hash, "state", state)
    if state == "dead" or state == "discarded" then
      for _, name in ipairs({ "error_class", "error_message", "error_backtrace" }) do
        call("HSET", hash, name, field(job.raw, name, "string") or "")
      end
    elseif not job.gone then
      -- It may be back from `dead`, even by Sidekiq's hand, and its record about to expire or gone.
      if job.revived or find(job.raw, '"error_class"', 1, true) then
        call("HSET", hash, "name", name_of(job))
        call("PERSIST", hash)
      end
      return
    end
    call("PEXPIRE", hash, math.ceil(keep * 1000))
    for inbox in string.gmatch(call("HGET", hash, "waiters") or "", "%S+") do
      call("LPUSH", key.inbox .. inbox, job.jid)
      call("EXPIRE", key.inbox .. inbox, 10)
    end
    if state == "moved" then call("DEL", hash) end
  end,
}
