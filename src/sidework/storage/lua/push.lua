#!lua
-- Enqueues new jobs. Unlike most scripts it has no allow-oom flag, so a full server refuses it.
--
-- ARGV: producer id, serial number, and then groups. A group is a route as JSON, a count, and that
--   many payloads.
-- Reply: { position from 0, code, detail } for each rejected payload, or nil if there are none.
local idempotent = require("lib/idempotent")
local push = require("lib/queue/push").push

return idempotent(function()
  local reply, at, position = nil, 3, 0
  while ARGV[at] do
    local route_json, count = ARGV[at], ARGV[at + 1] + 0 -- Faster than tonumber.
    local first, last = at + 2, at + 1 + count

    -- Plain jobs take a fast path. If Redis refuses that, the general path reports the rejection.
    local plain_queue = route_json:match('^{"queue":"([^"]*)"}$')
    local is_stored = plain_queue and not push(plain_queue, ARGV, first, last)
    if not is_stored then
      local rejected = require("lib/moves").enqueue(cjson.decode(route_json), ARGV, first, last)
      for _, entry in ipairs(rejected) do
        local rejection = entry.rejection
        reply = reply or {}
        reply[#reply + 1] = { position + entry.index - first, rejection.code, rejection.detail }
      end
    end
    at, position = last + 1, position + count
  end
  return reply
end)
