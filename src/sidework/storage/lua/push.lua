#!lua
-- Stores new jobs. It is the one write that a full server refuses.
-- ARGV: lane, serial, then for each parcel its route as JSON, a count, and so many payloads.
-- Returns {position, why} for each payload that was refused.
--include lib/once
--include lib/places

local function store(route, first, last)
  local due = route.at or (route.delay and now() + route.delay)
  if route.expires_in then
    local deadline = decimal(now() + route.expires_in)
    for i = first, last do ARGV[i] = with_field(ARGV[i], "expires_at", deadline) end
  end
  if due and due > now() then
    for i = first, last do to_timed(key.schedule, ARGV[i], due + (i - first) / 1e6) end
    return
  elseif due then
    for i = first, last do ARGV[i] = with_field(ARGV[i], "enqueued_at", decimal(now())) end
  end
  return to_queue("LPUSH", route.queue, ARGV, first, last)
end

return once(function()
  local refusals, at, position = {}, 3, 0
  while at <= #ARGV do
    local count = tonumber(ARGV[at + 1])
    local why = store(cjson.decode(ARGV[at]), at + 2, at + 1 + count)
    for i = 1, why and count or 0 do refusals[#refusals + 1] = { position + i - 1, why } end
    at, position = at + 2 + count, position + count
  end
  return refusals
end)
