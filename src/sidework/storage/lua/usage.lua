#!lua flags=no-writes
-- How full some limits are. ARGV has, for each, its "name|key" and its period. Returns {used, waiting} for each.
--include lib/ties

-- The starts are in order, the latest first.
local function recent(starts, period)
  local low, high = 0, call("LLEN", starts)
  while low < high do
    local middle = math.floor((low + high) / 2)
    if string.match(call("LINDEX", starts, middle), "^%S+") + period > now() then low = middle + 1 else high = middle end
  end
  return low
end

-- Of jobs with the same several limits, only the first stands in a line. The count of the rest has a bound.
local function waiting_for(id)
  local count = call("ZCARD", key.line .. id)
  for _, ticket in ipairs(has_budget() and call("ZRANGE", key.line .. id, 0, 99) or {}) do
    if not has_budget() then break end
    local raw = call("HGET", key.waiting, ticket) or ""
    local job = tied(raw)
    spend(#raw + 500)
    local party = key.party .. table.concat(job and job.ties.limit and job.ties.limit.of or {}, "\n")
    if call("ZRANK", party, ticket) == 0 then count = count + call("ZCARD", party) - 1 end
  end
  return count
end

local usage = {}
for at = 1, #ARGV, 2 do
  local id = ARGV[at]
  local used = call("SCARD", key.holders .. id) + recent(key.starts .. id, ARGV[at + 1])
  usage[#usage + 1] = { used, waiting_for(id) }
end
return usage
