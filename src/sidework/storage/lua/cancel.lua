#!lua flags=allow-oom
-- The steps of a cancel. While the job is being looked for, an entry in `cancels` keeps it from being claimed.
-- ARGV: lane, serial, the jid, and "begin", "end", or the kind of place where it was found, with the place's
-- key, the payload and its mark. Returns the outcome if it is known.
--include lib/halt
--include lib/once
--include lib/pages

local LONGEST_SEARCH = 3600 -- seconds, after which a dead canceller's entry is removed

local jid, step, place, raw, mark = unpack(ARGV, 3)

local function begin()
  call("HSET", key.cancels, jid, "")
  call("PERSIST", key.cancels) -- Release 0.1.0 gives it a TTL, and so lets Redis evict it.
  set_timer("cancel", jid, now() + LONGEST_SEARCH)
  -- Nor does that release set or obey the timers, so some entries may have none.
  local entries = call("HSCAN", key.cancels, 0, "COUNT", 20)[2]
  for i = 1, #entries, 2 do
    call("ZADD", key.timers, "NX", now() + LONGEST_SEARCH, "cancel " .. entries[i])
  end
end

return once(function()
  local outcome = call("HGET", key.cancels, jid)
  if outcome == "" then outcome = false end
  local debounced = not outcome and debounced_payload(jid)
  if debounced then
    outcome = halt("zset", key.schedule, debounced)
  elseif step == "begin" and not outcome then
    begin()
    return false
  elseif step ~= "end" and not outcome then
    outcome = halt(step, place, raw, mark)
    if not outcome then return false end -- It has moved on.
  end
  call("HDEL", key.cancels, jid)
  set_timer("cancel", jid, nil)
  return outcome or false
end)
