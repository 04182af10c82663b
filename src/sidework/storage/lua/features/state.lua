-- Keeps the cursors and finished steps of a long job, in Sidekiq's hash, for as long as the job exists.
features.state = {
  -- note.steps and note.cursors are lists of names and values. Cursors come by two routes, hence the version.
  noted = function(job, _, note)
    local hash = key.state .. job.jid
    for at = 1, #note.steps, 1000 do call("HSET", hash, unpack(note.steps, at, math.min(at + 999, #note.steps))) end
    if note.version > tonumber(call("HGET", hash, "version") or -1) then
      call("HSET", hash, "version", note.version, unpack(note.cursors))
    end
    call("PERSIST", hash)
    -- Sidekiq's `cancel!` sets this field. The worker hears of it as it does of any cancel.
    local is_flagged = note.claim and call("HEXISTS", hash, "cancelled") == 1
    if is_flagged and not field(job.raw, "cancelled", "boolean") then
      local worker, number = key.worker .. note.claim[1], note.claim[2]
      job.raw = with_field(job.raw, "cancelled", "true")
      call("HSET", worker, "cancelled", (call("HGET", worker, "cancelled") or "") .. number .. " ")
    end
    -- A job that gets further is no poison, whatever killed its workers.
    if locate(job.raw, "crashes") then job.raw = with_field(job.raw, "crashes", "0") end
    return true
  end,

  moved = function(job)
    if job.gone then call("UNLINK", key.state .. job.jid) end
  end,
}
