-- The start of every script. These three names are visible in every file, and so are `require`
-- and `key.NAME`, which storage/scripts.py provides.
--
-- Two rules apply to all the Lua:
-- * Redis does not roll back a script that fails, so a move writes the job to its destination
--   before it removes the job from its source.
-- * Redis runs a script from the top on every call, which creates every function again. So a
--   module that only some calls need is required where it is used, not at the top of the file.

-- KEYS[1] is the shard's key prefix followed by "sidework:script".
local prefix = string.sub(KEYS[1], 1, -16)

-- When a command fails, `call` raises the error, and `try` returns it as { err = message }.
local call, try = redis.call, redis.pcall
