#!lua flags=allow-oom
-- Frees the ties of jobs that a foreign hand has removed, such as Ruby's Delete or a raw DEL. A pass renews the
-- entry in `tied` of each job that it finds, as every move does. An entry that two passes have not renewed is an orphan.
-- ARGV: the sweeper, the pause between passes, and "begin"; or "mark" with a place's kind, its key and a cursor;
-- or "free" with a cursor. Returns the next cursor, or nil if it is not this sweeper's turn.
--include lib/pages
--include lib/places

local me, pause, step = ARGV[1], tonumber(ARGV[2]), ARGV[3]
local sweeper, free_at, began, before = unpack(call("HMGET", key.sweep, "sweeper", "free_at", "began", "before"))
if step == "begin" then
  if now() < tonumber(free_at or 0) then return nil end
  call("HSET", key.sweep, "sweeper", me, "began", math.floor(now()))
elseif sweeper ~= me then
  return nil
end
-- Where a pass is long, the pause is longer still.
if step == "free" then pause = math.max(pause, 4 * (now() - began - 1)) end
call("HSET", key.sweep, "free_at", now() + pause)
call("EXPIRE", key.sweep, math.ceil(10 * pause) + 10)

if step == "mark" then
  local cursor, raws = page(ARGV[4], ARGV[5], ARGV[6], 1000)
  for _, raw in ipairs(raws) do
    local job = tied(raw)
    if job and call("HEXISTS", key.tied, job.jid) == 1 then track(job) end
  end
  return cursor
elseif step == "free" then
  local cursor, entries = unpack(call("HSCAN", key.tied, ARGV[4], "COUNT", 200))
  for i = 1, before and #entries or 0, 2 do
    -- Freeing one may move another, so each entry is read anew.
    local moved, text = string.match(call("HGET", key.tied, entries[i]) or "", "^(%S+) (.*)")
    if moved and tonumber(moved) < tonumber(before) and not debounced_payload(entries[i]) then
      announce({ raw = "{}", jid = entries[i], ties = decode_ties(text) or {}, text = text }, "deleted")
    end
  end
  if cursor == "0" then call("HSET", key.sweep, "before", began) end
  return cursor
end
return 0
