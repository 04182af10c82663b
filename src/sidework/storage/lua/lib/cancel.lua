-- Cancels a job that has been found.
local claims = require("lib/claims")
local moves = require("lib/moves")
local payload = require("lib/payload")
local ties = require("lib/ties")
local transitions = require("lib/transitions")

local function cancel_waiting(key_type, location, raw, position)
  if not moves.remove(key_type, location, raw, position) then return nil end
  transitions.emit(ties.parse(raw), "cancelled")
  return "cancelled"
end

local function cancel_claimed(identity, number)
  local hash = key.worker .. identity
  local raw = claims.get(hash, number)
  if not raw then return nil end
  if not payload.is_cancelled(raw) then
    call("HSET", hash, number, payload.set(raw, "cancelled", "true"))
    claims.report_cancelled(hash, number)
  end
  try("SPUBLISH", key.presence .. identity, "tick") -- Asks the worker for a heartbeat now.
  return "stopping"
end

-- Returns "cancelled", "stopping" if a worker has the job and has been told, or nil if the job is
-- no longer at that position.
return function(key_type, location, raw, position)
  local worker_prefix = key.worker
  if location:sub(1, #worker_prefix) == worker_prefix then
    return cancel_claimed(location:sub(#worker_prefix + 1), position)
  end
  return cancel_waiting(key_type, location, raw, position)
end
