-- The holders of limits that are in a queue, with the payloads by which they can be found there.

local admitted_exist
local function any_admitted()
  if admitted_exist == nil then admitted_exist = call("EXISTS", key.admitted) == 1 end
  return admitted_exist
end

local function note_admitted(job, id)
  admitted_exist = true
  call("HSET", key.admitted, job.jid, job.raw)
  call("SADD", key.admitted_to .. id, job.jid)
end

local function admitted_job(jid)
  local raw = call("HGET", key.admitted, jid) or ""
  spend(#raw + 1000)
  return tied(raw)
end

local function forget_admitted(jid, ids)
  if not any_admitted() or call("HDEL", key.admitted, jid) == 0 then return end
  for _, id in ipairs(ids) do call("SREM", key.admitted_to .. id, jid) end
end

-- Forgets some of those that have ended in the hands of a version that keeps no such notes.
local function prune_admitted()
  for _, jid in ipairs(call("HRANDFIELD", key.admitted, 50)) do
    local job = has_budget() and call("HEXISTS", key.tied, jid) == 0 and admitted_job(jid)
    if job then forget_admitted(jid, job.ties.limit.of) end
  end
end
