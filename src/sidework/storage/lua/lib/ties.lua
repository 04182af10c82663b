-- Features ride on moves. A job lists its ties in its payload, as {kind: anything}, and each move announces
-- the job's new state to the features of those kinds, in the same atomic call. Moves name no feature.
--
-- A file in features/ may define, for a job {raw, jid, ties} and its own tie:
--   admits(job, tie)          before the job enters, new or back from `dead`: a reason to refuse it, or nil
--   drops(job, tie)           as it is claimed or put aside: true if it is not to run at all
--   holds(job, tie, slot)     then: true if the feature has taken it to wait, or "slot" if it needs a free one
--   unclaimed(job, tie)       as its worker gives it back without having started it
--   noted(job, tie, note)     a worker's note about the job: returns the tie, which the job may not have had
--   moved(job, tie, state)    after any move; job.gone says whether nothing is left of the job
-- and for itself:
--   order(route, raws)        a producer's order that is no job: returns a reason to refuse it, or nil
--   tick(about)               a worker's heartbeat, with what that worker has registered
--   due(id)                   a timer that it set with set_timer
--include lib/base
--include lib/queues
--include lib/payload

local to_timed, to_dead, put_back, enter -- Set by lib/places.lua. Features may start jobs with them.
local tied, announce

-- "moved" is for the copy that a job leaves behind when it goes to another shard.
local GONE = { moved = true, succeeded = true, cancelled = true, expired = true, discarded = true, deleted = true }

-- Has the feature's `due` called at that time, or with nil, not at all.
local function set_timer(kind, id, due)
  if not due then return call("ZREM", key.timers, kind .. " " .. id) end
  to_timed(key.timers, kind .. " " .. id, due)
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
local function decode_ties(text)
  if decoded[text] == nil then
    local _, ties = pcall(cjson.decode, text)
    decoded[text] = type(ties) == "table" and ties
  end
  return decoded[text]
end

-- The job, if it has ties.
function tied(raw)
  if not find(raw, 'ties":', 1, true) then return end
  local jid, text = string.match(raw, '^{"jid":"(%x+)","ties":(%b{})') -- Where sidework writes them.
  local ties = jid and decode_ties(text)
  if not ties then
    local first, last = locate(raw, "ties")
    jid, text = field(raw, "jid", "string"), first and sub(raw, first, last)
    ties = jid and text and decode_ties(text)
  end
  -- With room for what moves will set, since growing a table costs more than making it.
  return ties and { raw = raw, jid = jid, ties = ties, text = text, gone = nil, queue = nil } or nil
end

local NO_FEATURE = {}
-- A tie that a later version or a foreign hand wrote must not stop the move, nor all the moves behind it.
local function react(kind, event, first, second, third)
  local handler = ((loaded or all_features())[kind] or NO_FEATURE)[event]
  if not handler then return end
  local ok, answer = pcall(handler, first, second, third)
  if ok then return answer end
  redis.log(redis.LOG_WARNING, "sidework: the " .. kind .. " tie failed: " .. cjson.encode(answer))
end

-- The first answer that one of the job's features gives.
local function ask(job, event, detail)
  for kind, tie in next, job.ties do
    local answer = react(kind, event, job, tie, detail)
    if answer then return answer end
  end
end

local stamp
local function track(job)
  stamp = stamp or math.floor(now()) .. " "
  return call("HSET", key.tied, job.jid, stamp .. job.text)
end

local function tell(job, state)
  for kind, tie in next, job.ties do react(kind, "moved", job, tie, state) end
end

-- Up to a thousand jobs of which nothing is left.
local function announce_gone(jobs, state)
  if #jobs == 0 then return end
  local jids, seen = {}, {}
  for i, job in ipairs(jobs) do jids[i] = job.jid end
  local entries = call("HMGET", key.tied, unpack(jids))
  call("HDEL", key.tied, unpack(jids))
  for i, job in ipairs(jobs) do
    job.gone, job.untracked, seen[job.jid] = true, seen[job.jid] or not entries[i], true
    tell(job, state)
  end
end

-- `job` may be nil, for one that has no ties.
function announce(job, state)
  if not job then return end
  if GONE[state] then return announce_gone({ job }, state) end
  if state ~= "running" and track(job) == 1 and not job.new then
    -- A copy that a foreign hand has made, or one that the sweep has given up on. It must not count twice.
    job.untracked = call("HDEL", key.tied, job.jid) == 1
  end
  tell(job, state)
end

-- Hands a worker's notes, {kind: note}, to the features. Returns the job, whose payload has its ties as they are now.
local function take_notes(raw, notes)
  local job = tied(raw)
  if not notes then return job end
  if notes.jid and not job and field(raw, "jid", "string") ~= notes.jid then raw = with_field(raw, "jid", cjson.encode(notes.jid)) end
  job = job or { raw = raw, jid = field(raw, "jid", "string"), ties = {} }
  if not job.jid then return end
  local ties, changed = {}, false
  for kind, tie in pairs(job.ties) do ties[kind] = tie end
  for kind, note in pairs(notes) do
    local tie = react(kind, "noted", job, ties[kind], note)
    ties[kind], changed = tie, changed or tie ~= ties[kind]
  end
  if changed then
    job.ties, job.text = ties, cjson.encode(ties)
    job.raw = with_field(job.raw, "ties", job.text)
    track(job)
  end
  return job.text and job
end
