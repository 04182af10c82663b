-- The part of lib/queue.lua that adds jobs at the back. It is a module of its own so that a plain
-- enqueue creates only these functions. Other code uses them through lib/queue.lua.

-- Wakes one of the workers that have no blocking connection for this queue.
local function notify(name)
  if call("EXISTS", key.wakeup_tokens_wanted) == 0 then return end
  local token = key.wakeup_token .. name
  if call("EXISTS", token) == 0 then
    call("LPUSH", token, 1)
    call("PEXPIRE", token, 2000)
  end
end

local last_registered -- Jobs with ties are pushed one at a time, usually to the same queue.

-- Registers the queue and wakes a worker, after `count` jobs have brought it to `length`.
-- If `length` is an error reply, returns a rejection instead.
local function after_push(name, count, length)
  if type(length) == "table" then
    return { code = "redis", detail = "Redis refused the queue " .. name .. ": " .. length.err }
  end
  if name ~= last_registered then
    try("SADD", key.queues, name)
    last_registered = name
  end
  if length == count then notify(name) end
end

-- Adds raws[first..last] at the back. Returns a rejection if Redis refuses.
local function push(name, raws, first, last)
  local length = try("LPUSH", key.queue .. name, unpack(raws, first, last))
  return after_push(name, last - first + 1, length)
end

return { push = push, after_push = after_push, notify = notify }
