-- Drops the dead jobs that are too old or too many, as far as the budget allows.
--include lib/places

local function trim_dead(keep_for, at_most)
  local excess = tonumber(try("ZCOUNT", key.dead, "-inf", now() - keep_for))
  if not excess then return end
  if at_most then excess = math.max(excess, call("ZCARD", key.dead) - at_most) end
  while excess > 0 and has_budget() do
    local raw = call("ZPOPMIN", key.dead)[1]
    announce(tied(raw), "deleted")
    spend(#raw + 500)
    excess = excess - 1
  end
end
