-- Time, and reading in bounded chunks.
--include lib/start

local clock
local function now()
  if not clock then
    local time = call("TIME")
    clock = time[1] + time[2] / 1e6
  end
  return clock
end

-- Lua's own conversion keeps only 14 digits, and a reply drops the fraction.
local function decimal(number)
  return string.format("%.6f", number)
end

-- Calls take(count), which returns the payloads that it took, until there are `limit` or a few megabytes.
-- It starts small because it cannot know their size beforehand.
local function in_chunks(limit, take)
  local taken, bytes, count = 0, 0, 16
  while taken < limit and bytes < 4e6 do
    count = math.min(count, limit - taken, 1000)
    local raws = take(count)
    for i = 1, #raws do bytes = bytes + #raws[i] end
    taken = taken + #raws
    if #raws < count then break end
    count = math.min(count * 8, math.ceil((4e6 - bytes) * taken / (bytes + 1)))
  end
  return taken
end
