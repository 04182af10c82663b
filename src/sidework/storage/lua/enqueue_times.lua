#!lua flags=no-writes
-- Reads when the next job of each queue was enqueued. It stops early after reading a megabyte.
--
-- ARGV: the names of the queues.
-- Reply: for each queue that was read, a JSON object with the job's "enqueued_at" or "created_at"
--   and perhaps other fields, or "" if there is no such job.
local payload = require("lib/payload")
local queue = require("lib/queue")

local SMALL_PAYLOAD = 1000 -- A payload of up to this many bytes is returned whole.
local MAX_BYTES = 1e6

local function extract_time(raw)
  for _, name in ipairs({ "enqueued_at", "created_at" }) do
    local first, last = payload.locate(raw, name)
    if first and last - first < 40 then
      return '{"' .. name .. '":' .. raw:sub(first, last) .. "}"
    end
  end
  return ""
end

local reply, bytes = {}, 0
for i, name in ipairs(ARGV) do
  local raw = queue.peek(name, 1) or ""
  reply[i] = #raw > SMALL_PAYLOAD and extract_time(raw) or raw
  bytes = bytes + #raw
  if bytes >= MAX_BYTES then break end
end
return reply
