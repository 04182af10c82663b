#!lua flags=allow-oom
-- The steps of a cancel. While the job is being looked for, an entry in `cancels` keeps it from being claimed.
-- ARGV: lane, serial, the jid, and "begin", "end", or the kind of place where it was found, with the place's
-- key, the payload and its mark. Returns the outcome if it is known.
--include lib/once
--include lib/places

local jid, step, place, raw, mark = unpack(ARGV, 3)

local function ask_worker(worker)
  local held = call("HGET", place, mark)
  if not held then return end
  if not is_cancelled(held) then
    call("HSET", place, mark, with_field(held, "cancelled", "true"))
    call("HSET", place, "cancelled", (call("HGET", place, "cancelled") or "") .. mark .. " ")
  end
  try("SPUBLISH", key.presence .. worker, "tick")
  return "stopping"
end

return once(function()
  local outcome = call("HGET", key.cancels, jid)
  if step == "begin" and not outcome then
    call("HSET", key.cancels, jid, "")
    call("EXPIRE", key.cancels, 3600)
  end
  if outcome == "" or not outcome then outcome = nil end
  if step == "begin" and not outcome then return false end
  if step ~= "end" and not outcome then
    if sub(place, 1, #key.worker) == key.worker then
      outcome = ask_worker(sub(place, #key.worker + 1))
    elseif take_out(step, place, raw, mark) then
      announce(tied(raw), "cancelled")
      outcome = "cancelled"
    end
    if not outcome then return false end -- It has moved on.
  end
  call("HDEL", key.cancels, jid)
  return outcome or false
end)
