#!lua
-- Stores the jobs of a row from a database's outbox, once however often it is called: the row's marker keeps the reply.
-- ARGV: "deliver", row, how many of its jobs come before these, how a duplicate's refusal starts,
--       then parcels as for push.lua. Returns why the first payload was refused, or "".
--   or: "part", and the same, if more of the row follows.
--       While the row is unfinished, both return how many of its jobs are stored.
--   or: "recall", row. Returns that reply again, or nil if the row has not been delivered.
--   or: "forget", seconds from now, rows.
--include lib/expiry
--include lib/places

local KEPT_FOR = 30 * 86400

if ARGV[1] == "forget" then
  local deadline = seconds_from_now(ARGV[2])
  for i = 3, #ARGV do call("ZADD", key.expiries, "XX", "LT", deadline, key.delivered .. ARGV[i]) end
  return
end

local marker = key.delivered .. ARGV[2]
-- The marker of an unfinished row is a hash. Release 0.1.0 fails on that and leaves the row alone,
-- where it would take a string for the whole row and no marker for none of it.
local reply, stored = try("GET", marker), 0
if type(reply) == "table" then reply, stored = false, tonumber(call("HGET", marker, "stored")) end
if ARGV[1] == "recall" then return reply end
if reply then
  call("SET", marker, reply) -- A write, so that a WAIT that follows covers the first one too.
  call("ZADD", key.expiries, "NX", seconds_from_now(KEPT_FOR), marker)
  return reply
end
if stored ~= tonumber(ARGV[3]) then return stored end

-- The transaction has committed, so nobody is left to raise a refusal to.
local function bury(raw, why)
  raw = with_field(with_field(raw, "error_class", '"sidework.Error"'), "error_message", cjson.encode(why))
  to_dead(with_field(with_field(raw, "failed_at", decimal(now())), "retry_count", "0"))
end

local at = 5
while ARGV[at] do
  local route, first, last = cjson.decode(ARGV[at]), at + 2, at + 1 + ARGV[at + 1]
  route.opener = nil -- The member that opened a batch may end before the row that closes it is delivered.
  for _, refusal in ipairs(enter(route, ARGV, first, last)) do
    local index, why = refusal[1], refusal[2]
    if index == 7 then reply = why end
    if not route.feature and find(why, ARGV[4], 1, true) ~= 1 then bury(ARGV[index], why) end
  end
  at, stored = last + 1, stored + last + 1 - first
end
expire_later(marker, KEPT_FOR)
if ARGV[1] == "part" then
  call("HSET", marker, "stored", stored)
  return stored
end
call("SET", marker, reply or "")
return reply or ""
