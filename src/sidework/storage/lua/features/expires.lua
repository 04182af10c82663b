-- Ends a job with ties at its `expires_at`, wherever it waits, so that it holds nothing after that.
-- It is no tie: lib/ties.lua sets a timer for each waiting job whose payload has a deadline.
--
-- Taking a payload out of a queue takes time in proportion to the queue's length. So it stays
-- there, or in `schedule` or `retry`, as a copy that no feature counts, until a worker drops it.

local LOOK_AGAIN = 10 -- seconds

-- A worker of release 0.1.0 leaves the timer of a job that it starts, so that job may be running.
local trusted
local function timers_are_trusted()
  if trusted == nil then
    trusted = true
    for _, worker in ipairs(call("ZRANGE", key.workers, 0, 4999)) do
      local hash = key.worker .. worker
      trusted = trusted and (call("HEXISTS", hash, "version") == 1 or call("EXISTS", hash) == 0)
    end
  end
  return trusted
end

features.expires = {
  -- Returns true if the job has expired.
  due = function(jid)
    local text = match(call("HGET", key.tied, jid) or "", " (.*)")
    local ties = text and decode_ties(text)
    if not ties or ties.state then return end
    if not timers_are_trusted() then
      set_timer("expires", jid, now() + LOOK_AGAIN)
      return
    end
    expire({ raw = "{}", jid = jid, ties = ties, text = text })
    return true
  end,
}
