-- Runs several commands in one round trip. ARGV has, for each, its number of words and the words.

local MAX_REPLY_BYTES = 1e6

local function size_of(reply)
  if type(reply) == "string" then return #reply + 100 end
  if type(reply) ~= "table" then return 0 end
  local bytes = 0
  for i = 1, #reply do bytes = bytes + size_of(reply[i]) end
  return bytes
end

-- Returns the replies. It stops early when they are large, and the caller sends the rest again.
-- An error that starts with `ignored_error` becomes nil. Any other error fails the script.
return function(ignored_error)
  local replies, bytes, at = {}, 0, 1
  while at <= #ARGV and bytes < MAX_REPLY_BYTES do
    local last = at + tonumber(ARGV[at])
    local reply = try(unpack(ARGV, at + 1, last))
    if type(reply) == "table" and reply.err then
      if reply.err:sub(1, #ignored_error) ~= ignored_error then return reply end
      reply = false
    end
    replies[#replies + 1] = reply
    bytes = bytes + size_of(reply)
    at = last + 1
  end
  return replies
end
