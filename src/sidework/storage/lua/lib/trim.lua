-- Drops the dead jobs that are too old or too many, a bounded number in each call.
--include lib/places

local function trim_dead(keep_for, at_most)
  local excess = tonumber(try("ZCOUNT", key.dead, "-inf", now() - keep_for))
  if not excess then return end
  if at_most then excess = math.max(excess, call("ZCARD", key.dead) - at_most) end
  in_chunks(math.min(excess, 5000), function(count)
    local raws = call("ZRANGE", key.dead, 0, count - 1)
    call("ZREMRANGEBYRANK", key.dead, 0, count - 1)
    for _, raw in ipairs(raws) do announce(tied(raw), "deleted") end
    return raws
  end)
end
