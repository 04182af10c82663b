-- Time, and reading in bounded chunks.
--include lib/start
--include lib/budget

local clock
local function now()
  if not clock then
    local time = call("TIME")
    clock = time[1] + time[2] / 1e6
  end
  return clock
end

-- A time as Ruby writes it, with no trailing zeros: Sidekiq finds a job by encoding it again.
-- Lua's own conversion keeps only 14 digits, and a reply drops the fraction.
local function decimal(number)
  return (string.gsub(string.format("%.6f", number), "(%.%d%d-)0+$", "%1"))
end

-- Calls take(count), which returns the payloads that it took, until there are `limit` or the budget
-- is spent. Redis tells a payload's size only by handing it over, so `count` is 1. The exception
-- is a list that is read at a `depth` of many thousands from its nearer end, where each read must
-- first walk that far: there `count` grows with the depth while the payloads are small.
local function in_chunks(limit, take, depth)
  local taken, count, largest = 0, 1, 1
  while taken < limit do
    local raws = take(count)
    for i = 1, #raws do
      budget = budget - #raws[i]
      if #raws[i] > largest then largest = #raws[i] end
    end
    taken = taken + #raws
    if #raws < count or budget <= 0 then break end
    if depth and depth > 8000 then
      count = math.ceil(math.min(count * 2, depth / 8000, budget / largest, limit - taken))
    end
  end
  return taken
end
