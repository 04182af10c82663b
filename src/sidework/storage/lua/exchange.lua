#!lua flags=allow-oom
-- Acknowledges the jobs that a worker has finished, and claims its next ones.
--
-- ARGV: the request as JSON (ExchangeRequest in Python), a payload or "" for each of its moves,
--   and then the numbers of the claims that have succeeded, those with ties first.
-- Reply: nil if the worker must register again. Otherwise a list, because JSON would copy the
--   payloads:
--   1. chunks          see `fetch.claim`
--   2. more            whether jobs may be left
--   3. paused          the indexes of the paused queues, or nil if nothing was claimed or tried
--   4. checked         whether lib/admit.lua ran, so that the chunks may contain nil
--   5. needs_slot      whether a job was requeued because it needs a free slot
--   6. has_references  whether the chunks have references in place of payloads
local budget = require("lib/budget")

local KEEP_DAILY_STATS = 5 * 365 * 86400

local request = cjson.decode(ARGV[1])
local hash = key.worker .. request.worker

local function add_to_stat(name, amount)
  if amount == 0 then return end
  try("INCRBY", key.stat .. name, amount)
  local daily = key.stat .. name .. ":" .. request.day
  if try("INCRBY", daily, amount) == amount then call("EXPIRE", daily, KEEP_DAILY_STATS) end
end

if request.woken_by then require("lib/wakeup_list").drain(request.woken_by) end

-- A call from an earlier session may arrive late. The worker would never learn what it claimed.
if tonumber(call("HGET", hash, "session")) ~= request.session then return nil end

local succeeded, failed, at = 0, 0, 2
if request.moves then
  failed = require("lib/finish").apply_moves(hash, request, at)
  at = at + #request.moves
end
if request.tied_acks then
  local last = at + request.tied_acks - 1
  succeeded = require("lib/finish").acknowledge(hash, at, last, request.updates)
  at = last + 1
end
if ARGV[at] and request.acks_large then
  succeeded = succeeded + require("lib/claims").delete_unread(hash, ARGV, at, #ARGV)
elseif ARGV[at] then
  succeeded = succeeded + call("HDEL", hash, unpack(ARGV, at))
end
add_to_stat("processed", succeeded + failed)
add_to_stat("failed", failed)

-- If the moves have spent the budget, the worker claims with its next call.
if not (request.want and budget.remains()) then return { {}, true, false, false, false, false } end

local has_references = request.large_id ~= nil and require("lib/large_payloads").is_available()
local read = has_references and require("lib/large_payloads").copier(request.large_id)
local chunks, more, paused = require("lib/fetch").claim(hash, request, read)

local checked = #chunks > 0
  and not has_references
  and call("EXISTS", key.tied, key.cancels, key.expired) > 0
local needs_slot, unfinished = false, false
if checked then needs_slot, unfinished = require("lib/admit")(hash, request, chunks) end
return { chunks, more or needs_slot or unfinished, paused, checked, needs_slot, has_references }
