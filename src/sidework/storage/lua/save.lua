#!lua flags=allow-oom
-- Stores a note about a running job at once. ARGV: the worker, the claim, and the notes as JSON.
-- Returns "saved", "cancelled" (saved, but the job is to stop), or "fenced" if the claim is no longer held.
--include lib/settle

local hash = key.worker .. ARGV[1]
local held = held_in(hash, ARGV[2])
if not held then return "fenced" end
keep_running(hash, ARGV[2], held, cjson.decode(ARGV[3]))
return is_cancelled(call("HGET", hash, ARGV[2])) and "cancelled" or "saved"
