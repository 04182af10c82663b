#!lua flags=allow-oom
-- Saves a running job's updates at once, without waiting for the next exchange.
--
-- ARGV: the worker's identity, the claim number, and the updates as JSON.
-- Reply: "saved"; "cancelled" if they were saved and the job should stop; or "fenced" if the
--   worker no longer has the claim.
local claims = require("lib/claims")
local finish = require("lib/finish")
local payload = require("lib/payload")

local hash, number, updates = key.worker .. ARGV[1], ARGV[2], cjson.decode(ARGV[3])

local claimed = claims.get(hash, number)
if not claimed then return "fenced" end
finish.update_running(hash, number, claimed, updates)
return payload.is_cancelled(claims.get(hash, number)) and "cancelled" or "saved"
