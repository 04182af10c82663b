-- Reads a job's ties. The payload's "ties" field is an object with an entry for each feature that
-- the job uses, such as {"unique": {...}, "batch": "ID"}. The entry's name is the feature's kind.
--
-- A job with ties is passed around as a table:
--   raw, jid   its payload and its id
--   ties       the decoded field, which may be shared with other jobs and must not be changed
--   ties_json  the same as text
-- Moves add these, where they apply:
--   new        it is being enqueued
--   revived    it is being moved out of `dead`
--   gone       it has ended, and is stored nowhere
--   untracked  it has no entry in `tied`, so features have not counted it or have released it
--   unclaimed  it has expired while it was waiting
--   queue      the queue that it was claimed from
local clock = require("lib/clock")
local payload = require("lib/payload")

local find, match = string.find, string.match

-- The `raw` of a job whose payload is not available.
local NO_PAYLOAD = "{}"

local decoded = {}

-- Returns the decoded ties, or false if they are invalid.
local function decode(json)
  if decoded[json] == nil then
    local _, ties = pcall(cjson.decode, json)
    decoded[json] = type(ties) == "table" and ties
  end
  return decoded[json]
end

-- Consecutive jobs often have the same ties.
local last_json, last_ties = "", nil

-- Returns the job for a payload, or nil if it has no ties.
local function parse(raw)
  if not find(raw, 'ties":', 1, true) then return nil end
  -- sidework writes these two fields first.
  local jid, at = match(raw, '^{"jid":"(%x+)","ties":()')
  if jid and not (last_ties and find(raw, last_json, at, true) == at) then
    last_json = match(raw, "^%b{}", at) or ""
    last_ties = decode(last_json)
  end
  local json, ties = last_json, jid and last_ties
  if not ties then
    local first, last = payload.locate(raw, "ties")
    jid = payload.jid(raw)
    json = first and raw:sub(first, last)
    ties = jid and json and decode(json)
  end
  if not ties then return nil end
  -- The nil fields reserve room, because growing a table costs more than creating it.
  return { raw = raw, jid = jid, ties = ties, ties_json = json, gone = nil, queue = nil }
end

local timestamp

-- Records in `tied` that the job exists now, and what its ties are. Returns whether the entry is
-- new. With this entry, sweep.lua can release the ties of a job that another client has deleted.
local function track(job)
  timestamp = timestamp or math.floor(clock.now()) .. " "
  return call("HSET", key.tied, job.jid, timestamp .. job.ties_json) == 1
end

local function is_tracked(jid)
  return call("HEXISTS", key.tied, jid) == 1
end

-- Returns a job, without its payload, from its entry in `tied`, and when the entry was written.
-- Invalid ties are returned as an empty table.
local function tracked_job(jid)
  local written, json = match(call("HGET", key.tied, jid) or "", "^(%S+) (.*)")
  if not written then return nil end
  local job = { raw = NO_PAYLOAD, jid = jid, ties = decode(json) or {}, ties_json = json }
  return job, tonumber(written)
end

-- Returns when the job expires, or nil. A job with saved progress does not expire, because it
-- would be left half done. Nor does one with a recorded failure, which a worker has yet to handle.
local function deadline(job)
  if not find(job.raw, 'xpires_at"', 1, true) or job.ties.state then return nil end
  if payload.locate(job.raw, "verdict") then return nil end
  return payload.get(job.raw, "expires_at", "number")
end

return {
  NO_PAYLOAD = NO_PAYLOAD,
  parse = parse,
  track = track,
  is_tracked = is_tracked,
  tracked_job = tracked_job,
  deadline = deadline,
}
