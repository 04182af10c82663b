-- Makes a write harmless to resend. ARGV[1] names the producer's lane, and ARGV[2] counts its writes.
-- The lane holds the last serial, followed by that write's reply unless it had none.
-- It is kept for 15 minutes from its first write, and producers use it for the first five.
--include lib/start

local function once(write)
  local lane = key.lane .. ARGV[1]
  local last = call("GET", lane)
  if last and (tonumber(last) or tonumber(string.match(last, "^%d+"))) >= tonumber(ARGV[2]) then
    call("SET", lane, last) -- A write, so that a WAIT that follows covers the first one too.
    return not tonumber(last) and cmsgpack.unpack(string.match(last, ":(.*)"))
  end
  local reply = write()
  call("SET", lane, reply and ARGV[2] .. ":" .. cmsgpack.pack(reply) or ARGV[2])
  if not last then
    -- A copy of its own, so that a lane's later writes do not pay for making these functions.
    --paste lib/expiry
    expire_later(lane, 900)
  end
  return reply
end
