#!lua flags=allow-oom
-- All that a worker does once a second, in one round trip: heartbeat, recovery, due jobs, trimming.
-- ARGV: JSON, as Desk.tick writes it. Returns what Tick in desk.py reads, or nil if the worker must join again.
--include lib/claim
--include lib/expiry
--include lib/judge
--include lib/promote
--include lib/report
--include lib/trim

local order = cjson.decode(ARGV[1])
local hash = key.worker .. order.worker
if tonumber(call("HGET", hash, "session")) ~= order.session then return nil end

call("ZADD", key.workers, now(), order.worker)
local signals = order.fields and report(order.worker, order.fields, order.work, order.ended) or {}
-- The worker listens for this, so it notices a presence connection that has been dropped in silence.
try("SPUBLISH", key.presence .. order.worker, "ping")
local recovered = judge(hash)
for kind, about in pairs(order.features or {}) do react(kind, "tick", about) end
clear_landings(order.queues, order.watched)
trim_dead(order.keep_dead, order.max_dead)
local unfinished = not has_budget() -- Due jobs do not count: they have calls of their own.
local next_due = order.promotes and promote() or false
delete_expired(200)

if order.bells then call("SET", key.bells, 1, "EX", 10) end
local lengths, paused = lengths_of(order.queues, key.queue)
local suspects = 0
for _, length in ipairs((lengths_of(order.queues, key.suspects))) do suspects = suspects + length end

local cancelled = {}
for number in string.gmatch(call("HGET", hash, "cancelled") or "", "%d+") do
  if call("HEXISTS", hash, number) == 1 then cancelled[#cancelled + 1] = tonumber(number) end
end
if #cancelled == 0 then call("HDEL", hash, "cancelled") end

-- A waiting connection may have just claimed a job that the worker has yet to hear of.
local missing = order.leaving and (holds_claims(hash) or any_missing())
local workers = call("ZCARD", key.workers)
return { decimal(now()), next_due, lengths, paused, suspects, missing, workers, recovered, signals, cancelled,
  call("EXISTS", key.tied), call("GET", key.shards), unfinished }
