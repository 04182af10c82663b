-- Keeps a resumable job's cursors and finished steps for as long as the job exists. They are in
-- the hash that Sidekiq uses for iterable jobs. The tie is `true` once anything has been saved.
local call_in_parts = require("lib/call_in_parts")
local claims = require("lib/claims")
local payload = require("lib/payload")

-- `update` has:
--   steps, cursors  lists of names and values
--   version         orders the cursors, which come both from exchanges and from checkpoint.lua
--   claim           optional: { worker, claim number }
local function on_update(job, _, update)
  local hash = key.checkpoint .. job.jid
  call_in_parts("HSET", hash, update.steps)
  if update.version > tonumber(call("HGET", hash, "version") or -1) then
    call("HSET", hash, "version", update.version, unpack(update.cursors))
  end
  call("PERSIST", hash)

  -- Sidekiq's `cancel!` sets this field. The worker is told as it is of any other cancel.
  local cancel_requested = update.claim and call("HEXISTS", hash, "cancelled") == 1
  if cancel_requested and not payload.is_cancelled(job.raw) then
    local identity, number = unpack(update.claim)
    job.raw = payload.set(job.raw, "cancelled", "true")
    claims.report_cancelled(key.worker .. identity, number)
  end

  -- A job that makes progress is not quarantined, whatever killed its workers.
  if payload.locate(job.raw, "crashes") then job.raw = payload.set(job.raw, "crashes", "0") end
  return true
end

local function on_transition(job)
  if job.gone then call("UNLINK", key.checkpoint .. job.jid) end
end

return { on_update = on_update, on_transition = on_transition }
