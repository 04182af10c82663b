-- Reads and deletes claims. A worker's hash has a field for each claim number, whose value is the
-- payload or, for a large payload, a reference to it (see lib/large_payloads.lua).
local large_payloads = require("lib/large_payloads")

local MAX_REFERENCE_BYTES = large_payloads.MAX_REFERENCE_BYTES

-- By claim number, the keys of the large payloads that `get` has left unread.
local unread = {}

-- Returns the payload for a value from a worker's hash. It writes nothing.
local function resolve(stored)
  local copy = large_payloads.key_of(stored)
  return copy and call("LINDEX", copy, 0) or stored
end

-- Returns the payload for a claim's value, and replaces a reference in the hash with the payload.
local function inline(hash, number, stored)
  local raw = resolve(stored)
  if raw ~= stored then
    call("HSET", hash, number, raw)
    call("UNLINK", large_payloads.key_of(stored))
  end
  return raw
end

-- Returns a claim's payload, or false if the worker no longer has the claim.
--
-- A caller that has a replacement for the payload passes `skip_large`. A large payload is then
-- left unread, and its reference is returned, which looks like a job with no ties.
local function get(hash, number, skip_large)
  local stored = call("HGET", hash, number)
  if not stored or #stored >= MAX_REFERENCE_BYTES then return stored end
  if not skip_large then return inline(hash, number, stored) end
  unread[number] = large_payloads.key_of(stored)
  return stored
end

-- Does `get` for numbers[first..last] with one command.
local function get_many(hash, numbers, first, last)
  local raws = call("HMGET", hash, unpack(numbers, first, last))
  for i = 1, #raws do
    if raws[i] and #raws[i] < MAX_REFERENCE_BYTES then
      raws[i] = inline(hash, numbers[first + i - 1], raws[i])
    end
  end
  return raws
end

-- Deletes a claim that `get` has returned.
local function delete(hash, number)
  call("HDEL", hash, number)
  if unread[number] then
    call("UNLINK", unread[number])
    unread[number] = nil
  end
end

-- Deletes the claims numbers[first..last], some of which may be large, without reading their
-- payloads. Returns how many the worker still had.
local function delete_unread(hash, numbers, first, last)
  for i = first, last do
    local is_short = call("HSTRLEN", hash, numbers[i]) < MAX_REFERENCE_BYTES
    local stored = is_short and call("HGET", hash, numbers[i])
    local copy = stored and large_payloads.key_of(stored)
    if copy then call("UNLINK", copy) end
  end
  return call("HDEL", hash, unpack(numbers, first, last))
end

-- Returns the numbers of a worker's claims, lowest first.
local function numbers(hash)
  local found = {}
  for _, name in ipairs(call("HKEYS", hash)) do found[#found + 1] = tonumber(name) end
  table.sort(found)
  return found
end

-- Returns whether a worker has any claims. Its hash also has a few named fields.
local function any(hash)
  return call("HLEN", hash) > 100 or #numbers(hash) > 0
end

-- Returns the queue that a claim came from, given the worker's queues.
local function queue_of(number, queues)
  return queues[number % #queues + 1]
end

-- Adds a claim to those that the worker's next heartbeat reports as cancelled.
local function report_cancelled(hash, number)
  call("HSET", hash, "cancelled", (call("HGET", hash, "cancelled") or "") .. number .. " ")
end

return {
  resolve = resolve,
  get = get,
  get_many = get_many,
  delete = delete,
  delete_unread = delete_unread,
  numbers = numbers,
  any = any,
  queue_of = queue_of,
  report_cancelled = report_cancelled,
}
