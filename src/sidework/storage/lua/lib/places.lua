-- The places where a job can wait, and how it gets into each.
--include lib/ties

local ISOLATE_AFTER = 3 -- deaths of a worker

-- Adds to `schedule` or `retry`. Workers look once a second, so they need telling only of what is due sooner.
function to_timed(set, raw, due)
  call("ZADD", set, due, raw)
  if due < now() + 2 and call("ZRANK", set, raw) == 0 then
    try("SPUBLISH", key.news, "due " .. decimal(due))
  end
end

local burials = 0
function to_dead(raw)
  burials = burials + 1 -- Sidekiq's API tells entries apart by their score.
  call("ZADD", key.dead, now() + burials / 1e6, raw)
  announce(tied(raw), "dead")
end

-- Whether the job was cancelled while a worker held it.
local function is_cancelled(raw)
  return field(raw, "cancelled", "boolean")
end

-- Back to the front of its queue, as the next to run.
function put_back(queue, raw)
  if is_cancelled(raw) then return announce(tied(raw), "cancelled") end
  if (field(raw, "crashes", "number") or 0) >= ISOLATE_AFTER and not locate(raw, "verdict") then
    call("RPUSH", key.suspects .. queue, raw)
  elseif to_queue("RPUSH", queue, { raw }, 1, 1) then
    return to_dead(raw)
  end
  announce(tied(raw), "queued")
end

-- Stores new jobs, raws[first..last], as `route` says (see Route in payload.py). Returns why, if Redis refuses.
local function store(route, raws, first, last)
  local due = route.at or (route.delay and now() + route.delay)
  if due and due > now() then
    for i = first, last do to_timed(key.schedule, raws[i], due + (i - first) / 1e6) end
    return nil, "scheduled"
  elseif due then
    for i = first, last do raws[i] = with_field(raws[i], "enqueued_at", decimal(now())) end
  end
  return to_queue("LPUSH", route.queue, raws, first, last), "queued"
end

-- The way in for every new job, and for orders to a feature. Returns {index, why} for those that were refused.
function enter(route, raws, first, last)
  if route.feature then
    local why = react(route.feature, "order", route, { unpack(raws, first, last) })
    return { why and { first, why } or nil }
  end
  local refusals = {}
  if route.expires_in then
    local deadline = decimal(now() + route.expires_in)
    for i = first, last do raws[i] = with_field(raws[i], "expires_at", deadline) end
  end
  if not route.tied then
    local why = store(route, raws, first, last)
    for i = first, why and last or 0 do refusals[#refusals + 1] = { i, why } end
    return refusals
  end
  for i = first, last do
    local job, state = tied(raws[i]), nil
    if job then job.new = true end
    local why = job and ask(job, "admits")
    if not why then why, state = store(route, raws, i, i) end
    if why then
      refusals[#refusals + 1] = { i, why }
    elseif job then
      job.raw = raws[i]
      announce(job, state)
    end
  end
  return refusals
end

-- Removes a job from a list, a zset or a hash, if it is still there. `mark` is as lib/pages.lua gave it.
local function take_out(kind, place, raw, mark)
  if kind == "zset" then return call("ZREM", place, raw) == 1 end
  if kind == "hash" then return call("HDEL", place, mark) == 1 end
  return call("LREM", place, tonumber(mark) * 2 < call("LLEN", place) and 1 or -1, raw) == 1
end
