-- Redis's clock.

local cached

-- Returns the time in epoch seconds. It does not change during a call.
local function now()
  if not cached then
    local time = call("TIME")
    cached = time[1] + time[2] / 1e6
  end
  return cached
end

-- Formats a time with microseconds. Lua's own conversion keeps only 14 digits, and a number in a
-- reply loses its fraction. Trailing zeros are removed, as in Ruby, because Sidekiq finds a job
-- by encoding it again.
local function format(seconds)
  return (string.format("%.6f", seconds):gsub("(%.%d%d-)0+$", "%1"))
end

return { now = now, format = format }
