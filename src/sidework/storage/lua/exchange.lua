#!lua flags=allow-oom
-- Acknowledges what a worker has finished, and claims its next batch.
-- ARGV: the order as JSON (see Order in desk.py), a payload for each of its moves, then the claims that have
-- succeeded, those with ties first. Returns what lib/claim.lua does, whether the chunks may have gaps, whether a job waits
-- for a free slot, and whether the chunks have stubs; or nil if the worker must join again.
--include lib/claim

-- Lua makes every function anew on each call, so what plain jobs do not need is made only on demand.
local parts
local function for_other_jobs()
  if not parts then
    --include lib/settle
    --include lib/screen
    parts = { settle = settle, screen = screen, may_set_aside = may_set_aside, set_aside = set_aside, drop_asides = drop_asides }
  end
  return parts
end

local function count(name, day, amount)
  if amount == 0 then return end
  try("INCRBY", key.stat .. name, amount)
  local daily = key.stat .. name .. ":" .. day
  if try("INCRBY", daily, amount) == amount then call("EXPIRE", daily, 5 * 365 * 86400) end
end

local order = cjson.decode(ARGV[1])
local hash = key.worker .. order.worker

if order.woken_by then clear_landing(order.woken_by) end
-- A call from before the worker's last join may land late. What it claimed, nobody would hear of.
if tonumber(call("HGET", hash, "session")) ~= order.session then return nil end

local processed, failures, first_ack = 0, 0, 2
if order.moves or order.tied_acks then first_ack, processed, failures = for_other_jobs().settle(hash, order) end
if order.acks_stubs then for_other_jobs().drop_asides(hash, { unpack(ARGV, first_ack) }) end
if ARGV[first_ack] then processed = processed + call("HDEL", hash, unpack(ARGV, first_ack)) end
count("processed", order.day, processed)
count("failed", order.day, failures)
-- If the moves have spent the budget, the worker claims with its next call.
if not (order.want and has_budget()) then return { {}, 1, false, false, false, false } end

local aside = order.aside and for_other_jobs().may_set_aside()
local chunks, more, paused = claim(hash, order, aside and parts.set_aside(order.aside))
local screened = #chunks > 0 and not aside
  and call("EXISTS", key.tied, key.cancels, key.expired) > 0
local wants_slot, unfinished = false, false
if screened then wants_slot, unfinished = for_other_jobs().screen(hash, order, chunks) end
if wants_slot or unfinished then more = 1 end
return { chunks, more, paused, screened, wants_slot, aside or false }
