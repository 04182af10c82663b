#!lua flags=allow-oom
-- Frees the unique key that a job holds, and leaves the job where it is. ARGV: lane, serial, the jid.
--include lib/once

return once(function()
  local _, ties = pcall(cjson.decode, string.match(call("HGET", key.tied, ARGV[3]) or "", " (.*)") or "")
  local lock = type(ties) == "table" and type(ties.unique) == "table" and ties.unique.key
  if not lock or call("HGET", key.locks, lock) ~= ARGV[3] then return end
  call("HDEL", key.debounced, lock)
  return call("HDEL", key.locks, lock)
end)
