-- Removes the entry in `cancels` of a client that died while it searched. See cancel.lua.

local function on_timer(jid)
  call("HDEL", key.cancels, jid)
end

return { on_timer = on_timer }
