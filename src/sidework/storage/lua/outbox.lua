#!lua
-- Enqueues the jobs of a row from a database's outbox, once however often it is called. The row's
-- marker key records that it has been delivered, and holds the reply.
--
-- ARGV is one of:
--   "deliver", row id, offset, groups  Enqueues the rest of the row, from its job number `offset`.
--                                      The groups are as for push.lua.
--   "part", row id, offset, groups     The same, when more of the row follows.
--   "recall", row id                   Only reads the marker.
--   "forget", seconds, row ids         Deletes the markers after that time.
-- Reply: for a delivered row, its marker: why its first payload was rejected, or "". For an
--   unfinished row, the number of its jobs that are stored, or nil from "recall".
local clock = require("lib/clock")
local expiry = require("lib/expiry")
local moves = require("lib/moves")
local payload = require("lib/payload")

local KEEP_MARKER = 30 * 86400
local FIRST_GROUP = 4 -- Its index in ARGV.
local FIRST_PAYLOAD = FIRST_GROUP + 2

local step = ARGV[1]

if step == "forget" then
  local deadline = clock.now() + tonumber(ARGV[2])
  for at = 3, #ARGV do
    call("ZADD", key.expiries, "XX", "LT", deadline, key.delivered .. ARGV[at])
  end
  return nil
end

local marker, offset = key.delivered .. ARGV[2], tonumber(ARGV[3])

-- Returns the marker of a delivered row or false, and the number of jobs stored so far.
--
-- The marker of an unfinished row is a hash. Release 0.1.0 fails on that and leaves the row alone.
-- It would take a string to mean that all the row was delivered, and no marker to mean none of it.
local function read_marker()
  local text = try("GET", marker)
  if type(text) == "table" then return false, tonumber(call("HGET", marker, "stored")) end
  return text, 0
end

-- Release 0.1.0 reads and writes markers too, so this text cannot change.
local function marker_text(rejection)
  if rejection.code == "duplicate" then
    return "its unique key is held by the job " .. rejection.detail
  end
  return rejection.detail
end

-- The transaction has committed, so there is no caller to raise an error to.
local function rejected_to_dead(raw, rejection)
  raw = payload.set(raw, "error_class", '"sidework.Error"')
  raw = payload.set(raw, "error_message", cjson.encode(rejection.detail))
  raw = payload.set(raw, "failed_at", clock.format(clock.now()))
  moves.to_dead(payload.set(raw, "retry_count", "0"))
end

local delivered, stored = read_marker()
if step == "recall" then return delivered end
if delivered then
  call("SET", marker, delivered) -- A WAIT that follows this write also covers the original one.
  call("ZADD", key.expiries, "NX", clock.now() + KEEP_MARKER, marker)
  return delivered
end
if stored ~= offset then return stored end

local reply, at = "", FIRST_GROUP
while ARGV[at] do
  local route, count = cjson.decode(ARGV[at]), tonumber(ARGV[at + 1])
  local first, last = at + 2, at + 1 + count
  -- The member that opened a batch may end before the row that closes the batch is delivered.
  route.opener = nil
  for _, entry in ipairs(moves.enqueue(route, ARGV, first, last)) do
    if entry.index == FIRST_PAYLOAD then reply = marker_text(entry.rejection) end
    if not route.feature and entry.rejection.code ~= "duplicate" then
      rejected_to_dead(ARGV[entry.index], entry.rejection)
    end
  end
  at, stored = last + 1, stored + count
end

expiry.delete_later(marker, KEEP_MARKER)
if step == "part" then
  call("HSET", marker, "stored", stored)
  return stored
end
call("SET", marker, reply)
return reply
