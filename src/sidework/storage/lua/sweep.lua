#!lua flags=allow-oom
-- Releases the ties of jobs that another client has deleted, such as Sidekiq's web UI or a DEL.
-- A pass renews the entry in `tied` of each job that it finds, as every move does. An entry that
-- has not been renewed since the previous pass began is an orphan. One worker sweeps at a time.
--
-- ARGV: the worker's identity, the seconds between passes, and then one of:
--   "begin"                      Starts a pass.
--   "mark", type, key, cursor    Renews the entries of the jobs in one page of a location.
--   "free", cursor               Releases the orphans in one page of `tied`.
-- Reply: the next cursor, or nil if it is not this worker's turn.
local clock = require("lib/clock")
local debounce = require("features/unique/debounce")
local scan = require("lib/scan")
local ties = require("lib/ties")
local transitions = require("lib/transitions")

local identity, pause, step = ARGV[1], tonumber(ARGV[2]), ARGV[3]
local now = clock.now()
local sweeper, next_pass_at, began, previous_began =
  unpack(call("HMGET", key.sweep, "sweeper", "free_at", "began", "before"))

local function renew_page(key_type, location, cursor)
  local next_cursor, raws = scan.page(key_type, location, cursor, 1000)
  for _, raw in ipairs(raws) do
    local job = ties.parse(raw)
    if job and ties.is_tracked(job.jid) then ties.track(job) end
  end
  return next_cursor
end

local function release_if_orphan(jid)
  -- Releasing one job may move another, so each entry is read again.
  local job, renewed_at = ties.tracked_job(jid)
  if job and renewed_at < tonumber(previous_began) and not debounce.find(jid) then
    transitions.emit(job, "deleted")
  end
end

local function release_page(cursor)
  local next_cursor, entries = unpack(call("HSCAN", key.tied, cursor, "COUNT", 200))
  if previous_began then
    for i = 1, #entries, 2 do release_if_orphan(entries[i]) end
  end
  if next_cursor == "0" then call("HSET", key.sweep, "before", began) end
  return next_cursor
end

if step == "begin" then
  if now < tonumber(next_pass_at or 0) then return nil end
  call("HSET", key.sweep, "sweeper", identity, "began", math.floor(now))
elseif sweeper ~= identity then
  return nil
end

-- After a long pass, the pause is four times as long as the pass.
if step == "free" then pause = math.max(pause, 4 * (now - began - 1)) end
call("HSET", key.sweep, "free_at", now + pause)
call("EXPIRE", key.sweep, math.ceil(10 * pause) + 10)

if step == "mark" then return renew_page(unpack(ARGV, 4)) end
if step == "free" then return release_page(ARGV[4]) end
return 0
