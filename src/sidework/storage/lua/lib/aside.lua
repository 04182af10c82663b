-- Lua hashes every byte that it reads, so large payloads are claimed unread: each is copied to a list of its own,
-- and the worker's hash gets a stub that names it. Any end but a plain success opens the stub first.
-- A stub is a job in its own right, so whoever puts one back unopened loses nothing.
--include lib/start
--include lib/payload

local STUB_CLASS = "sidework.aside"

-- The list that a stub names. Nil for any other payload.
local function aside_of(raw)
  local is_stub = find(raw, STUB_CLASS, 1, true) and field(raw, "class", "string") == STUB_CLASS
  return is_stub and key.aside .. (string.match(raw, '"args":%["([%x-]+)"%]') or "") or nil
end

local function behind(raw)
  local list = aside_of(raw)
  return list and call("LINDEX", list, 0) or raw
end

-- The payload of a claim, which is in the hash from now on, and whether it was set aside.
local function held_in(hash, number)
  local held = call("HGET", hash, number)
  local raw = held and behind(held)
  if raw == held then return held, false end
  call("HSET", hash, number, raw)
  call("UNLINK", aside_of(held))
  return raw, true
end

-- The stub of a claim that has one, and the list that it names. No large payload is read.
local function stub_in(hash, number)
  local held = call("HSTRLEN", hash, number) < 100 and call("HGET", hash, number)
  local list = held and aside_of(held)
  if list then return held, list end
end

-- These claims have succeeded, and have no ties.
local function drop_asides(hash, numbers)
  for _, number in ipairs(numbers) do
    local _, list = stub_in(hash, number)
    if list then call("UNLINK", list) end
  end
end

-- Returns a function that copies the nth job of a queue to a list named `id` and a number,
-- and returns a stub for it and what that cost.
local function set_aside(id)
  local count = 0
  return function(queue, n)
    count = count + 1
    local name = id .. "-" .. count
    call("SORT", queue, "BY", "nosort", "DESC", "LIMIT", n - 1, 1, "STORE", key.aside .. name)
    local cost = call("MEMORY", "USAGE", key.aside .. name) / 2 -- A copy costs less than a read.
    return '{"class":"' .. STUB_CLASS .. '","args":["' .. name .. '"]}', cost
  end
end

-- Limits keep a queue's order only if they see each job as it is claimed. And a server may forbid
-- SORT or MEMORY.
local function may_set_aside()
  return call("EXISTS", key.limits, key.cancels) == 0
    and try("SORT", key.script, "BY", "nosort", "STORE", key.script) == 0
    and not try("MEMORY", "USAGE", key.script)
end
