#!lua flags=allow-oom
-- Follows a plain LPUSH of large payloads, in the same transaction, and does the rest of what
-- push.lua does. Lua hashes every byte that it is given, which costs several times as much as
-- storing it.
--
-- ARGV: producer id, serial number, queue, the number of jobs pushed.
-- Reply: nil.
local idempotent = require("lib/idempotent")
local queue = require("lib/queue")

local name, count = ARGV[3], tonumber(ARGV[4])

local length = queue.length(name)
if length == 0 then return nil end -- Redis refused the LPUSH.

local is_resend = true
idempotent(function()
  is_resend = false
  queue.after_push(name, count, length)
end)
if is_resend then queue.trim(name, 0, count) end
