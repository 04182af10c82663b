#!lua flags=allow-oom
-- The steps of a cancel. While the job is being looked for, an entry in `cancels` keeps it from being claimed.
-- ARGV: lane, serial, the jid, and "begin", "end", or the kind of place where it was found, with the place's
-- key, the payload and its mark. Returns the outcome if it is known.
--include lib/halt
--include lib/once

local jid, step, place, raw, mark = unpack(ARGV, 3)

return once(function()
  local outcome = call("HGET", key.cancels, jid)
  if step == "begin" and not outcome then
    call("HSET", key.cancels, jid, "")
    call("EXPIRE", key.cancels, 3600)
  end
  if outcome == "" or not outcome then outcome = nil end
  if step == "begin" and not outcome then return false end
  if step ~= "end" and not outcome then
    outcome = halt(step, place, raw, mark)
    if not outcome then return false end -- It has moved on.
  end
  call("HDEL", key.cancels, jid)
  return outcome or false
end)
