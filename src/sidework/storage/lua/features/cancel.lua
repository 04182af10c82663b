-- Removes the entry in `cancels` of a canceller that has died. See cancel.lua.
features.cancel = {
  due = function(jid) call("HDEL", key.cancels, jid) end,
}
