-- Makes a write harmless to resend. ARGV[1] names the producer's lane, and ARGV[2] counts its writes.
-- The lane holds the last serial, followed by that write's reply unless it had none.
--include lib/start

local function once(write)
  local lane = key.lane .. ARGV[1]
  local last = call("GET", lane)
  if last and (tonumber(last) or tonumber(string.match(last, "^%d+"))) >= tonumber(ARGV[2]) then
    call("EXPIRE", lane, "600") -- A write, so that a WAIT that follows covers the first one too.
    return not tonumber(last) and cmsgpack.unpack(string.match(last, ":(.*)"))
  end
  local reply = write()
  call("SET", lane, reply and ARGV[2] .. ":" .. cmsgpack.pack(reply) or ARGV[2], "EX", "600")
  return reply
end
