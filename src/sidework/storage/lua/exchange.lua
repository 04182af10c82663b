#!lua flags=allow-oom
-- Acknowledges what a worker has finished, and claims its next batch.
-- ARGV: the order as JSON (see Order in desk.py), then what lib/settle.lua reads.
-- Returns what lib/claim.lua does, or nil if the worker must join again.
--include lib/settle
--include lib/claim

local order = cjson.decode(ARGV[1])
local hash = key.worker .. order.worker

if order.woken_by then clear_landing(order.woken_by) end
-- A call from before the worker's last join may land late. What it claimed, nobody would hear of.
if tonumber(call("HGET", hash, "session")) ~= order.session then return nil end
settle(hash, order)
if not order.want then return { {}, 1, false, false, false } end
return { claim(hash, order) }
