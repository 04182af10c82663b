#!lua flags=allow-oom
-- Starts a session: at boot, and whenever a reply may have been lost. Calls of earlier sessions are refused
-- from here on, and claims that the worker never heard of go back to their queues.
-- ARGV: JSON with worker, session, queues, held (claim numbers), stopping, alone, grace (seconds),
-- and blame, if those claims were too much for the worker's memory.
-- Returns Redis's time, the held claims that are no longer the worker's, and whether to call again.
--include lib/recover

local FORMAT = 1

local order = cjson.decode(ARGV[1])
local hash = key.worker .. order.worker

local format = tonumber(call("GET", key.format))
if (format or FORMAT) > FORMAT then
  return redis.error_reply("FORMAT a later sidework wrote this data, in format " .. format)
end
if (tonumber(call("HGET", hash, "session")) or 0) > order.session then return nil end

call("SET", key.format, FORMAT)
call("ZADD", key.workers, now(), order.worker)
call("HSET", hash, "session", order.session, "queues", cjson.encode(order.queues), "ticked", decimal(now()),
  "stopping", order.stopping and 1 or 0, "alone", order.alone and 1 or 0, "version", 2)
if order.grace > 0 or call("HEXISTS", hash, "judges_from") == 0 then
  call("HSET", hash, "judges_from", decimal(now() + order.grace))
end

local held, lost = {}, {}
for _, number in ipairs(order.held) do held[number] = true end
local numbers = claims_in(hash)
for i = #numbers, 1, -1 do -- The newest first, so that the oldest ends up in front.
  local number = numbers[i]
  if not held[number] and has_budget() then
    take_back(hash, number, order.queues, order.blame, order.alone)
  end
  held[number] = nil
end
for number in pairs(held) do lost[#lost + 1] = number end
clear_landings(order.queues, #order.queues)
return { decimal(now()), lost, not has_budget() }
