-- Features ride on moves. A job lists its ties in its payload, as {kind: anything}, and each move announces
-- the job's new state to the features of those kinds, in the same atomic call. Moves name no feature.
--
-- A file in features/ may define, for a job {raw, jid, ties} and its own tie:
--   admits(job, tie)          before the job enters, new or back from `dead`: a reason to refuse it, or nil
--   drops(job, tie)           as it is claimed or put aside: true if it is not to run at all
--   holds(job, tie, slot)     then: true if the feature has taken it to wait, or "slot" if it needs a free one
--   unclaimed(job, tie)       as its worker gives it back without having started it
--   noted(job, tie, note)     a worker's note about the job: returns the tie, which the job may not have had
--   skipped(job, tie)         a periodic tick's job that was refused
--   moved(job, tie, state)    after any move; job.gone says whether nothing is left of the job
-- and for itself:
--   order(route, raws)        a producer's order that is no job: returns a reason to refuse it, or nil
--   tick(about)               a worker's heartbeat, with what that worker has registered
--   due(id)                   a timer that it set with set_timer
--include lib/base
--include lib/expiry
--include lib/queues
--include lib/payload

local to_timed, to_dead, put_back, enter -- Set by lib/places.lua. Features may start jobs with them.
local tied, announce
local next, pcall = next, pcall

-- "moved" is for the copy that a job leaves behind when it goes to another shard.
local GONE = { moved = true, succeeded = true, cancelled = true, expired = true, discarded = true, deleted = true }

-- Has the feature's `due` called at that time, or with nil, not at all.
local function set_timer(kind, id, due)
  if not due then return call("ZREM", key.timers, kind .. " " .. id) end
  to_timed(key.timers, kind .. " " .. id, due)
end

-- When the job expires, if it can. One that has saved progress must not be left half done, and one
-- with a verdict has run, which its worker has yet to record.
local function deadline_of(job)
  if not find(job.raw, 'xpires_at"', 1, true) or job.ties.state then return end
  return not locate(job.raw, "verdict") and field(job.raw, "expires_at", "number") or nil
end

-- Ends a job that no worker has been given.
local function expire(job)
  job.unclaimed = true
  set_timer("expires", job.jid, nil)
  call("SET", key.expired, 1, "EX", 10) -- A worker whose clock is a little behind must not run it.
  announce(job, "expired")
end

local decode_ties, react

-- Ends a waiting job whose timer is due, without waiting for a worker. Returns true if it did.
local function expire_if_due(jid)
  local deadline = call("ZSCORE", key.timers, "expires " .. jid)
  return deadline and tonumber(deadline) <= now() and react("expires", "due", jid)
end

local loaded
local function all_features()
  if not loaded then
    local features = {}
    --include features/*
    loaded = features
  end
  return loaded
end

local decoded = {}
function decode_ties(text)
  if decoded[text] == nil then
    local _, ties = pcall(cjson.decode, text)
    decoded[text] = type(ties) == "table" and ties
  end
  return decoded[text]
end

local last_text, last_ties = "", nil
-- The job, if it has ties.
function tied(raw)
  if not find(raw, 'ties":', 1, true) then return end
  local jid, at = match(raw, '^{"jid":"(%x+)","ties":()') -- Where sidework writes them.
  if jid and not (last_ties and find(raw, last_text, at, true) == at) then -- Neighbours often have the same.
    last_text = match(raw, "^%b{}", at) or ""
    last_ties = decode_ties(last_text)
  end
  local text, ties = last_text, jid and last_ties
  if not ties then
    local first, last = locate(raw, "ties")
    jid, text = field(raw, "jid", "string"), first and sub(raw, first, last)
    ties = jid and text and decode_ties(text)
  end
  -- With room for what moves will set, since growing a table costs more than making it.
  return ties and { raw = raw, jid = jid, ties = ties, text = text, gone = nil, queue = nil } or nil
end

-- The features' functions for an event, by kind.
local listeners = setmetatable({}, { __index = function(by_event, event)
  local by_kind = {}
  for kind, feature in next, all_features() do by_kind[kind] = feature[event] end
  by_event[event] = by_kind
  return by_kind
end })

-- A tie that a later version or a foreign hand wrote must not stop the move, nor all the moves behind it.
local function complain(kind, why)
  redis.log(redis.LOG_WARNING, "sidework: the " .. kind .. " tie failed: " .. cjson.encode(why))
end

function react(kind, event, first, second, third)
  local handler = listeners[event][kind]
  if not handler then return end
  local ok, answer = pcall(handler, first, second, third)
  if ok then return answer end
  complain(kind, answer)
end

-- The first answer that one of the job's features gives.
local function ask(job, event, detail)
  local by_kind = listeners[event]
  for kind, tie in next, job.ties do
    local answer = by_kind[kind] and react(kind, event, job, tie, detail)
    if answer then return answer end
  end
end

local stamp
local function track(job)
  stamp = stamp or math.floor(now()) .. " "
  return call("HSET", key.tied, job.jid, stamp .. job.text)
end

local function tell(job, state)
  local by_kind = listeners.moved
  for kind, tie in next, job.ties do
    if by_kind[kind] then
      local ok, why = pcall(by_kind[kind], job, tie, state)
      if not ok then complain(kind, why) end
    end
  end
end

-- Whether any feature of these ties has a say on a claim.
local function is_gated(ties)
  for kind in next, ties do
    if listeners.drops[kind] or listeners.holds[kind] then return true end
  end
end

-- Up to a thousand jobs of which nothing is left.
local function announce_gone(jobs, state)
  if #jobs == 0 then return end
  local jids, seen = {}, {}
  for i = 1, #jobs do jids[i] = jobs[i].jid end
  local entries = call("HMGET", key.tied, unpack(jids))
  local all_tracked = call("HDEL", key.tied, unpack(jids)) == #jobs
  for i = 1, #jobs do
    local job = jobs[i]
    job.gone = true
    if not all_tracked then job.untracked, seen[job.jid] = seen[job.jid] or not entries[i], true end
    tell(job, state)
  end
end

-- `job` may be nil, for one that has no ties.
function announce(job, state)
  if not job then return end
  local deadline = deadline_of(job)
  if deadline then
    local counted = job.new or call("HEXISTS", key.tied, job.jid) == 1
    local stays = state == "running" or state == "dead" or state == "waiting"
    if not counted and not stays and deadline <= now() then state = "expired" end -- It did before.
    local waits = not GONE[state] and state ~= "running" and state ~= "dead"
    set_timer("expires", job.jid, counted and waits and deadline or nil)
  end
  if GONE[state] then return announce_gone({ job }, state) end
  if state ~= "running" and track(job) == 1 and not job.new then
    -- A copy that a foreign hand has made, or one that the sweep has given up on. It must not count twice.
    job.untracked = call("HDEL", key.tied, job.jid) == 1
  end
  tell(job, state)
end

-- Hands a worker's notes, {kind: note}, to the features. `job` is tied(raw).
-- Returns the job, whose payload has its ties as they are now.
local function take_notes(job, raw, notes)
  if not notes then return job end
  if not job then
    if notes.jid and field(raw, "jid", "string") ~= notes.jid then raw = with_field(raw, "jid", cjson.encode(notes.jid)) end
    job = { raw = raw, jid = field(raw, "jid", "string"), ties = {} }
    if not job.jid then return end
  end
  local shared, ties = job.ties, nil
  for kind, note in next, notes do
    local tie = react(kind, "noted", job, shared[kind], note)
    if tie ~= shared[kind] and not ties then
      ties = {}
      for each, its in next, shared do ties[each] = its end
    end
    if ties then ties[kind] = tie end
  end
  if ties then
    local counted = not job.text or call("HEXISTS", key.tied, job.jid) == 1
    job.ties, job.text = ties, cjson.encode(ties)
    job.raw = with_field(job.raw, "ties", job.text)
    if counted then track(job) end
  end
  return job.text and job
end
