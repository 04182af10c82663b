-- Keeps a job's state, progress and result. The tie is for how many seconds after its end.
features.result = {
  noted = function(job, keep, note)
    local hash = key.result .. job.jid
    if not keep then call("HSET", hash, "name", field(job.raw, "class", "string")) end
    if note.fields then call("HSET", hash, unpack(note.fields)) end
    return keep or note.keep
  end,

  moved = function(job, keep, state)
    local hash = key.result .. job.jid
    if job.new then return call("HSET", hash, "state", state, "name", field(job.raw, "class", "string")) end
    call("HSET", hash, "state", state)
    if state == "dead" then
      for _, name in ipairs({ "error_class", "error_message", "error_backtrace" }) do
        call("HSET", hash, name, field(job.raw, name, "string") or "")
      end
    elseif not job.gone then
      return job.revived and call("PERSIST", hash)
    end
    call("PEXPIRE", hash, math.ceil(keep * 1000))
    for inbox in string.gmatch(call("HGET", hash, "waiters") or "", "%S+") do
      call("LPUSH", key.inbox .. inbox, job.jid)
      call("EXPIRE", key.inbox .. inbox, 10)
    end
  end,
}
