-- Takes a worker's claims away and forgets the worker. Whatever it sends later finds no claim to prove.
--include lib/aside
--include lib/landing
--include lib/places

local CRASH = '{"kind":"crash"}'
local UNCLAIMABLE_AFTER = 6 -- crashes, the last of them with a verdict that no worker lived to read
local CLAIM_COST = 4000 -- Putting a job back takes as long as moving so many bytes.

-- The numbers in a worker's hash, lowest first.
local function claims_in(hash)
  local numbers = {}
  for _, name in ipairs(call("HKEYS", hash)) do numbers[#numbers + 1] = tonumber(name) end
  table.sort(numbers)
  return numbers
end

local function holds_claims(hash)
  return call("HLEN", hash) > 100 or #claims_in(hash) > 0
end

-- Does in Redis what a worker would on reading the verdict, but calls no hooks.
local function bury_unclaimable(raw)
  local why = "No worker could load this job of " .. #raw .. " bytes. Give the workers more memory."
  local label, first, last = ',"verdict":', locate(raw, "verdict")
  if sub(raw, first - #label, first - 1) == label then
    raw = sub(raw, 1, first - #label - 1) .. sub(raw, last + 1)
  end
  local fields = {
    "crashes", 0, "error_class", '"sidework.WorkerLost"', "error_message", cjson.encode(why),
    "failed_at", decimal(now()), "retry_count", field(raw, "retry_count", "number") or 0,
  }
  local added = {} -- New fields are added together, since each rewrite copies the payload.
  for i = 1, #fields, 2 do
    if locate(raw, fields[i]) then
      raw = with_field(raw, fields[i], fields[i + 1])
    else
      added[#added + 1] = ',"' .. fields[i] .. '":' .. fields[i + 1]
    end
  end
  to_dead(sub(raw, 1, closing_brace(raw) - 1) .. table.concat(added) .. "}")
end

-- Ends a claim by putting its job back. `blame` is true if that counts as a crash, or a verdict as
-- JSON. Returns the payload.
local function take_back(hash, number, queues, blame, alone)
  local raw, crashes = held_in(hash, number), 0
  spend(#raw + CLAIM_COST)
  if is_cancelled(raw) then blame = false end -- It ends here, and a long verdict would hide that.
  if type(blame) == "string" then
    raw = with_field(raw, "verdict", blame)
  elseif blame then
    crashes = (field(raw, "crashes", "number") or 0) + 1
  end
  if crashes >= UNCLAIMABLE_AFTER and is_job(raw) and field(raw, "verdict", "table") then
    bury_unclaimable(raw)
  else
    if crashes > 0 then raw = with_field(raw, "crashes", crashes) end
    if crashes > 0 and alone then raw = with_field(raw, "verdict", CRASH) end
    put_back(queues[number % #queues + 1], raw)
  end
  call("HDEL", hash, number)
  return raw
end

-- `blamed` has true, or a verdict as JSON, by claim number, and as `rest` for all other claims.
-- Without it, a death counts against every job held.
-- Returns {name, jid} for each job that was blamed, the number of jobs put back, and whether that
-- was all. If not, the worker's session has ended and another call must do the rest.
local function recover(worker, blamed)
  local hash = key.worker .. worker
  local queues, stopping, alone = unpack(call("HMGET", hash, "queues", "stopping", "alone"))
  local numbers, named, count = claims_in(hash), {}, 0
  queues = cjson.decode(queues or "[]")
  call("HDEL", hash, "session")
  while count < #numbers and has_budget() do
    local number = numbers[#numbers - count] -- The newest first: the oldest ends up in front.
    local blame = stopping ~= "1"
    if blamed then blame = blamed[string.format("%d", number)] or blamed.rest end
    local raw = take_back(hash, number, queues, blame, alone == "1")
    if blame and #named < 100 then
      named[#named + 1] = { field(raw, "class", "string") or "?", field(raw, "jid", "string") or "?" }
    end
    count = count + 1
  end
  if count > 0 and stopping ~= "1" then try("INCRBY", key.stat .. "recovered", count) end
  clear_landings(queues, #queues)
  if not has_budget() then return named, count, false end
  local process = key.process .. worker
  call("UNLINK", hash, process, process .. ":work", process .. ":workers", process .. "-signals")
  call("ZREM", key.workers, worker)
  try("SREM", key.processes, worker)
  spend(5 * CLAIM_COST + 200 * #queues)
  return named, count, true
end
