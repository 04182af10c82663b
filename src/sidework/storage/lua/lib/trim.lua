-- Drops the dead jobs that are too old or too many, a bounded number in each call.
--include lib/base

local function trim_dead(keep_for, at_most)
  local excess = tonumber(try("ZCOUNT", key.dead, "-inf", now() - keep_for))
  if not excess then return end
  if at_most then excess = math.max(excess, call("ZCARD", key.dead) - at_most) end
  if excess > 0 then call("ZREMRANGEBYRANK", key.dead, 0, math.min(excess, 10000) - 1) end
end
