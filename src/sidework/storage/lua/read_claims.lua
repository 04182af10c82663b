#!lua flags=no-writes
-- Reads the payloads of some claims. It stops early if they are large.
--
-- ARGV: the worker's identity, and then claim numbers.
-- Reply: for each claim that was read, its payload, or nil if the worker no longer has it.
local budget = require("lib/budget")
local claims = require("lib/claims")

local hash = key.worker .. ARGV[1]

local raws = {}
for at = 2, #ARGV do
  local stored = call("HGET", hash, ARGV[at])
  local raw = stored and claims.resolve(stored)
  raws[#raws + 1] = raw
  if raw then budget.spend(#raw) end
  if not budget.remains() then break end
end
return raws
