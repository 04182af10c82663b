#!lua
-- Stores new jobs. It is the one write that a full server refuses.
-- ARGV: lane, serial, then for each parcel its route as JSON, a count, and so many payloads.
-- Returns {position, why} for each payload that was refused.
--include lib/once
--include lib/places

return once(function()
  local refusals, at, position = {}, 3, 0
  while at <= #ARGV do
    local count = tonumber(ARGV[at + 1])
    for _, refusal in ipairs(enter(cjson.decode(ARGV[at]), ARGV, at + 2, at + 1 + count)) do
      refusals[#refusals + 1] = { position + refusal[1] - (at + 2), refusal[2] }
    end
    at, position = at + 2 + count, position + count
  end
  return refusals
end)
