#!lua flags=no-writes
-- How full some limits are. ARGV has, for each, its "name|key" and its period. Returns {used, waiting} for each.
--include lib/base

-- The starts are in order, the latest first.
local function recent(starts, period)
  local low, high = 0, call("LLEN", starts)
  while low < high do
    local middle = math.floor((low + high) / 2)
    if call("LINDEX", starts, middle) + period > now() then low = middle + 1 else high = middle end
  end
  return low
end

local usage = {}
for at = 1, #ARGV, 2 do
  local id = ARGV[at]
  local used = call("SCARD", key.holders .. id) + recent(key.starts .. id, ARGV[at + 1])
  usage[#usage + 1] = { used, call("ZCARD", key.line .. id) }
end
return usage
