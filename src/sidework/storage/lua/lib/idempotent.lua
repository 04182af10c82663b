-- Makes a write safe to send twice. ARGV[1] is a producer id, and ARGV[2] is a serial number that
-- grows with each of that producer's writes. `Script.call` in storage/scripts.py adds both.
--
-- The producer's key holds its last serial number, followed by ":" and that write's reply if there
-- was one. The key is kept for 15 minutes from the first write, and the id is used for only five.

-- Calls `write` and returns its reply. If this write has been done before, only returns the reply.
return function(write)
  local producer, serial = key.producer .. ARGV[1], ARGV[2]
  local last = call("GET", producer)
  -- Subtracting converts text to a number, and is faster than calling tonumber.
  if last and (tonumber(last) or last:match("^%d+")) - serial >= 0 then
    call("SET", producer, last) -- A WAIT that follows this write also covers the original one.
    if tonumber(last) then return nil end
    return cmsgpack.unpack(last:match(":(.*)"))
  end
  local reply = write()
  call("SET", producer, reply and serial .. ":" .. cmsgpack.pack(reply) or serial)
  if not last then require("lib/expiry").delete_later(producer, 900) end
  return reply
end
