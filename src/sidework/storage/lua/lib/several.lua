-- Runs several commands in one round trip. ARGV has, for each, a count and so many words.
-- It stops early once the replies are large, and the caller asks again for the rest.

local function weight(reply)
  if type(reply) == "string" then return #reply + 100 end
  local bytes = 0
  for i = 1, type(reply) == "table" and #reply or 0 do bytes = bytes + weight(reply[i]) end
  return bytes
end

-- A command whose error starts with `excused` gives nil. Any other error is the script's.
local function several(excused)
  local replies, at, bytes = {}, 1, 0
  while at <= #ARGV and bytes < 1e6 do
    local reply = redis.pcall(unpack(ARGV, at + 1, at + ARGV[at]))
    if type(reply) == "table" and reply.err then
      if string.sub(reply.err, 1, #excused) ~= excused then return reply end
      reply = false
    end
    replies[#replies + 1], at, bytes = reply, at + ARGV[at] + 1, bytes + weight(reply)
  end
  return replies
end
