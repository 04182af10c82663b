#!lua flags=allow-oom
-- Releases the unique key that a job holds, and leaves the job where it is.
--
-- ARGV: producer id, serial number, jid.
-- Reply: 1, or nil if the job holds no key.
local idempotent = require("lib/idempotent")
local ties = require("lib/ties")

local jid = ARGV[3]

return idempotent(function()
  local job = ties.tracked_job(jid)
  local tie = job and job.ties.unique
  local unique_key = type(tie) == "table" and tie.key
  if not unique_key or call("HGET", key.locks, unique_key) ~= jid then return nil end
  call("HDEL", key.debounced, unique_key)
  return call("HDEL", key.locks, unique_key)
end)
