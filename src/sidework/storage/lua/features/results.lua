-- Keeps a job's state, progress and result in a hash. The tie is the number of seconds for which
-- the hash is kept after the job ends, so the hash has a TTL only once the job has ended.
local payload = require("lib/payload")

local hash_prefix = key.result

-- By job, the fields of its last update, which are written together with its final state.
local final_fields = {}

-- Consecutive jobs usually have the same TTL, and formatting a number is slow.
local last_keep, last_keep_ms

-- Returns the job's name. For an Active Job, that is the wrapped class.
local function name_of(raw)
  local name
  if raw:find('wrapped"', 1, true) then
    name = payload.get(raw, "wrapped", "string")
  else -- A fast path for a payload as sidework writes it.
    name = raw:match('^{"jid":"%x+","ties":%b{},"queue":"[^"]*","class":"([^"\\]*)"')
  end
  return name or payload.get(raw, "class", "string")
end

-- Tells the clients that wait for this job that it has ended. See result.lua.
local function notify_waiters(waiters, jid)
  for inbox in waiters:gmatch("%S+") do
    call("LPUSH", key.inbox .. inbox, jid)
    call("EXPIRE", key.inbox .. inbox, 10)
  end
end

-- `update` is { keep, fields }, where `fields` is a list of names and values.
local function on_update(job, keep, update)
  if not keep then call("HSET", hash_prefix .. job.jid, "name", name_of(job.raw)) end
  if job.gone then
    final_fields[job] = update.fields
  elseif update.fields then
    call("HSET", hash_prefix .. job.jid, unpack(update.fields))
  end
  return keep or update.keep
end

local function on_transition(job, keep, state)
  local hash = hash_prefix .. job.jid
  if job.new then
    if job.ties.described then call("HSET", hash, "payload", job.raw) end
    call("HSET", hash, "state", state, "name", name_of(job.raw))
    return
  end
  -- Deleting a dead job does not change how it ended.
  if state == "deleted" and call("PTTL", hash) ~= -1 then return end

  if final_fields[job] then
    call("HSET", hash, "state", state, unpack(final_fields[job]))
  else
    call("HSET", hash, "state", state)
  end

  if state == "dead" or state == "discarded" then
    for _, name in ipairs({ "error_class", "error_message", "error_backtrace" }) do
      call("HSET", hash, name, payload.get(job.raw, name, "string") or "")
    end
  elseif not job.gone then
    -- A job that has failed may have been moved out of `dead`, possibly by Sidekiq. Then its hash
    -- has a TTL or has expired.
    if job.revived or job.raw:find('_class"', 1, true) then
      call("HSET", hash, "name", name_of(job.raw))
      call("PERSIST", hash)
    end
    return
  end

  if keep ~= last_keep then
    last_keep, last_keep_ms = keep, string.format("%d", math.ceil(keep * 1000))
  end
  call("PEXPIRE", hash, last_keep_ms)
  local waiters = call("HGET", hash, "waiters")
  if waiters then notify_waiters(waiters, job.jid) end
  if state == "moved" then call("DEL", hash) end
end

return { on_update = on_update, on_transition = on_transition }
