#!lua
-- Stores new jobs. It is the one write that a full server refuses.
-- ARGV: lane, serial, then for each parcel its route as JSON, a count, and so many payloads.
-- Returns {position, why} for each payload that was refused, or nil.
--include lib/once
--include lib/queues

return once(function()
  local refusals, enter_any, at, position = nil, nil, 3, 0
  while ARGV[at] do
    local first, last = at + 2, at + 1 + ARGV[at + 1]
    local queue = string.match(ARGV[at], '^{"queue":"([^"]*)"}$')
    if not queue or to_queue("LPUSH", queue, ARGV, first, last) then
      -- Lua makes every function anew on each call, so what plain jobs do not need is made only on demand.
      if not enter_any then
        --include lib/places
        enter_any = enter
      end
      for _, refusal in ipairs(enter_any(cjson.decode(ARGV[at]), ARGV, first, last)) do
        refusals = refusals or {}
        refusals[#refusals + 1] = { position + refusal[1] - first, refusal[2] }
      end
    end
    at, position = last + 1, position + last + 1 - first
  end
  return refusals
end)
