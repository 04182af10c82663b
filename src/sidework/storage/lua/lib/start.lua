-- What every script starts with. KEYS[1] is a key of the shard's, which gives away its prefix.
-- Redis does not undo a script that fails, so a move writes its destination before it removes its source.

local prefix = string.sub(KEYS[1], 1, -16) -- less "sidework:script"
local call, try = redis.call, redis.pcall
