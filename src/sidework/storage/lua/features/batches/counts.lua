-- A batch's hash, which is read once in a call and kept as a table with these fields:
--   id, hash       its id and its key
--   state          "running", or how it has ended or will end
--   ended          when it ended, or false
--   total          its members. A nested batch is one member, and so is each of its callbacks.
--   pending, dead, dropped
--                  the members in each count. The others have succeeded.
--   open           CLOSED, ADDING or STARTING_STAGE
--   died           1 if a member has died and `on_dead` has been put off
--   held           the database transactions that are still adding members
--   opened         the nested batches that its members have opened and not closed
--   stage, stages  a chain's current stage and last stage
--   parent         the id of the batch that it is nested in, or false
--   counted        the parent's count that it is in
--   opener         the jid of the parent's member that opened it

local CLOSED = 0
local ADDING = 1 -- Its producer is adding members.
local STARTING_STAGE = 2 -- The jobs of a stage are being enqueued.

local NUMBER_FIELDS = {
  "total", "pending", "dead", "dropped", "open", "opened", "held", "died", "stage", "stages",
}
local TEXT_FIELDS = { "parent", "opener", "counted", "state", "ended" }

local cache = {}

-- Reads a batch from Redis. Returns false if it does not exist.
local function reload(id)
  local batch = { id = id, hash = key.batch .. id }
  for i, value in ipairs(call("HMGET", batch.hash, unpack(NUMBER_FIELDS))) do
    batch[NUMBER_FIELDS[i]] = tonumber(value) or 0
  end
  for i, value in ipairs(call("HMGET", batch.hash, unpack(TEXT_FIELDS))) do
    batch[TEXT_FIELDS[i]] = value
  end
  cache[id] = batch.state and batch
  return cache[id]
end

-- Returns a batch, or false if it does not exist or there is no `id`.
local function load(id)
  if not id then return false end
  if cache[id] == nil then return reload(id) end
  return cache[id]
end

-- The same, but also returns false for a batch that has ended.
local function load_unfinished(id)
  local batch = load(id)
  return batch and not batch.ended and batch
end

local function set(batch, name, value)
  batch[name] = value
  call("HSET", batch.hash, name, value)
end

local function add(batch, name, amount)
  batch[name] = call("HINCRBY", batch.hash, name, amount)
end

-- Returns whether the batch, or one that it is nested in, has been cancelled.
local function is_cancelled(batch)
  if not batch then return false end
  return batch.state == "cancelled" or is_cancelled(load(batch.parent))
end

return {
  CLOSED = CLOSED,
  ADDING = ADDING,
  STARTING_STAGE = STARTING_STAGE,
  reload = reload,
  load = load,
  load_unfinished = load_unfinished,
  set = set,
  add = add,
  is_cancelled = is_cancelled,
}
