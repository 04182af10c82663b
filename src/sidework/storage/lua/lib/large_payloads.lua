-- Claims large payloads without reading them, because Lua hashes every byte that it reads. Redis
-- copies each payload to a list of its own, and the worker's hash gets a short reference to that
-- list. The worker then reads the list directly. lib/claims.lua hides this from the other files.

local REFERENCE_START = '{"class":"sidework.aside","args":["'
local MAX_REFERENCE_BYTES = 100

-- Returns whether payloads can be claimed this way now. Limits and cancels must see each job as
-- it is claimed, and a server may forbid SORT or MEMORY.
local function is_available()
  return call("EXISTS", key.limits, key.cancels) == 0
    and try("SORT", key.script, "BY", "nosort", "STORE", key.script) == 0
    and not try("MEMORY", "USAGE", key.script)
end

-- Returns a `read` function for `queue.take`, which copies a job and returns a reference to the
-- copy. The copies are named by `id` and a counter.
local function copier(id)
  local count = 0
  return function(list, n)
    count = count + 1
    local name = id .. "-" .. count
    local copy = key.large_payload .. name
    call("SORT", list, "BY", "nosort", "DESC", "LIMIT", n - 1, 1, "STORE", copy)
    local cost = call("MEMORY", "USAGE", copy) / 2 -- A copy costs less than a read.
    return REFERENCE_START .. name .. '"]}', cost
  end
end

-- Returns the key that a reference names, or nil if `stored` is an ordinary payload.
local function key_of(stored)
  if #stored >= MAX_REFERENCE_BYTES or stored:sub(1, #REFERENCE_START) ~= REFERENCE_START then
    return nil
  end
  return key.large_payload .. stored:sub(#REFERENCE_START + 1, -4)
end

return {
  MAX_REFERENCE_BYTES = MAX_REFERENCE_BYTES,
  is_available = is_available,
  copier = copier,
  key_of = key_of,
}
