#!lua flags=no-writes
-- The payloads of some claims, or of the first of them if they are large.
-- ARGV: the worker, then their numbers.
--include lib/aside

local raws = {}
while #raws + 1 < #ARGV and has_budget() do
  local held = call("HGET", key.worker .. ARGV[1], ARGV[#raws + 2])
  local raw = held and behind(held)
  raws[#raws + 1] = raw
  spend(raw and #raw or 0)
end
return raws
