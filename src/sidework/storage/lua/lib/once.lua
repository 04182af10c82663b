-- Makes a write harmless to resend. ARGV[1] names the producer's lane, and ARGV[2] counts its writes.
--include lib/base

local function once(write)
  local lane, serial = key.lane .. ARGV[1], tonumber(ARGV[2])
  local last = call("GET", lane)
  if last then
    local last_serial, reply = cmsgpack.unpack(last)
    if last_serial >= serial then return reply end
  end
  local reply = write()
  call("SET", lane, cmsgpack.pack(serial, reply), "EX", 600)
  return reply
end
