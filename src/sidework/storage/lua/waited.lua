#!lua flags=no-writes
-- When the next job of each queue was enqueued. ARGV: the queues' names.
-- Returns for each a JSON object with only those times. It stops early once it has read a megabyte.
--include lib/start
--include lib/payload

local SMALL = 1000 -- bytes; such a payload is returned as it is

local function times_of(raw)
  for _, name in ipairs({ "enqueued_at", "created_at" }) do
    local first, last = locate(raw, name)
    if first and last - first < 40 then return '{"' .. name .. '":' .. sub(raw, first, last) .. "}" end
  end
  return ""
end

local replies, bytes = {}, 0
while #replies < #ARGV and bytes < 1e6 do
  local raw = try("LINDEX", key.queue .. ARGV[#replies + 1], -1)
  if type(raw) ~= "string" then raw = "" end
  replies[#replies + 1], bytes = #raw > SMALL and times_of(raw) or raw, bytes + #raw
end
return replies
