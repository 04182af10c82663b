-- Calls the features. They run inside the script that moves a job, so their state cannot drift
-- from the job's. A feature is a module, listed in features/all.lua, that returns some of these
-- functions. It is loaded when a call first needs it.
--
-- For a job that has the feature's tie (lib/ties.lua describes `job`):
--   before_enqueue(job, tie)        The job is new, or is leaving `dead`. May return a rejection.
--   should_drop(job, tie)           It is being claimed, or its attempt is over and it would run
--                                   again. Returns true to cancel it.
--   should_hold(job, tie, slot)     It is being claimed. Returns a reason if it must wait, or
--                                   "needs_slot" if it may only be claimed for a free slot. This
--                                   only checks, because another feature may hold the job.
--   on_hold(job, tie, reason)       This feature's reason was the first. It stores the job.
--   on_admit(job, tie, slot)        No feature holds the job. Each takes what the job needs.
--   on_unclaim(job, tie)            Its worker has requeued it without starting it.
--   on_update(job, tie, update)     Its worker has sent an update. `tie` is nil if the job does not
--                                   have it yet. Returns the tie that the job has from now on.
--   on_periodic_skip(job, tie)      It was a periodic job, and has been rejected.
--   on_transition(job, tie, state)  It has moved to a new state.
--
-- For the feature itself:
--   on_command(route, raws)         A producer has sent a command. May return a rejection.
--   on_heartbeat(config)            A worker has sent its configuration of the feature.
--   on_timer(id)                    A timer from `schedule.set_timer` is due.
--
-- A rejection is { code, detail }. Rejection in storage/rejections.py lists the codes.
local all_features = require("features/all")

local kinds, module_names = {}, {}
for i, feature in ipairs(all_features) do
  kinds[i] = feature.kind
  module_names[feature.kind] = feature.module
end

-- The features by kind. A kind that this version does not know has no functions.
local features = setmetatable({}, {
  __index = function(loaded, kind)
    loaded[kind] = module_names[kind] and require(module_names[kind]) or {}
    return loaded[kind]
  end,
})

-- Returns an error as text that starts with a line number. A failed Redis command has none, so
-- this takes it from the stack: level 3 is the command, and level 4 is the code that sent it.
local function describe_error(failure)
  local message = tostring(type(failure) == "table" and failure.err or failure)
  if message:find("user_script:", 1, true) then return message end
  local _, line = pcall(error, "", 4)
  return line .. message
end

local function log_failure(kind, failure)
  local message = require("lib/source_location")(failure):gsub("%c", " ")
  redis.log(redis.LOG_WARNING, "sidework: the " .. kind .. " tie failed: " .. message)
end

-- In Lua 5.1, xpcall cannot pass arguments. These variables avoid a new closure for each event.
local next_handler, next_first, next_second, next_third
local function call_next_handler()
  return next_handler(next_first, next_second, next_third)
end

-- Calls a feature's function and returns its result. An error is only logged: an invalid tie,
-- from a later version or another client, must not block this move and all those behind it.
local function protected_call(kind, handler, first, second, third)
  next_handler, next_first, next_second, next_third = handler, first, second, third
  local ok, result = xpcall(call_next_handler, describe_error)
  if ok then return result end
  log_failure(kind, result)
  return nil
end

-- Sends an event to one feature, and returns its result.
local function dispatch(kind, event, first, second, third)
  local handler = features[kind][event]
  return handler and protected_call(kind, handler, first, second, third)
end

-- Consecutive jobs often share one table of ties, and otherwise usually have the same kinds.
local last_ties, last_kinds = nil, {}

-- Returns the kinds that are in these ties, in the order of features/all.lua.
local function kinds_in(ties)
  -- Most jobs have a single tie, and then there is no need to look for every kind.
  local first, tie = next(ties)
  if tie and first == last_kinds[1] and #last_kinds == 1 and not next(ties, first) then
    last_ties = ties
    return last_kinds
  end

  local count, is_same = 0, true
  for i = 1, #kinds do
    if ties[kinds[i]] then
      count = count + 1
      is_same = is_same and last_kinds[count] == kinds[i]
    end
  end
  if not is_same or count ~= #last_kinds then
    last_kinds = {}
    for _, kind in ipairs(kinds) do
      if ties[kind] then last_kinds[#last_kinds + 1] = kind end
    end
  end
  last_ties = ties
  return last_kinds
end

-- Sends an event to each of a job's features. This runs for every move of a job with ties, so it
-- repeats `protected_call` and does not call it.
local function notify(job, event, detail)
  local ties = job.ties
  local used = ties == last_ties and last_kinds or kinds_in(ties)
  for i = 1, #used do
    local kind = used[i]
    local handler = features[kind][event]
    if handler then
      next_handler, next_first, next_second, next_third = handler, job, ties[kind], detail
      local ok, failure = xpcall(call_next_handler, describe_error)
      if not ok then log_failure(kind, failure) end
    end
  end
end

-- Asks a job's features in reverse order. Returns the first answer and its kind, or nil.
local function query(job, event, detail)
  local ties = job.ties
  local used = ties == last_ties and last_kinds or kinds_in(ties)
  for i = #used, 1, -1 do
    local kind = used[i]
    local handler = features[kind][event]
    local answer = handler and protected_call(kind, handler, job, ties[kind], detail)
    if answer then return answer, kind end
  end
  return nil
end

local checked_kinds, can_drop, can_hold -- The last answer of `can_drop_or_hold`.

-- Returns whether a feature of these ties can drop a job, and whether one can hold it.
local function can_drop_or_hold(ties)
  local used = kinds_in(ties)
  if used == checked_kinds then return can_drop, can_hold end
  checked_kinds, can_drop, can_hold = used, false, false
  for i = 1, #used do
    local feature = features[used[i]]
    if feature.should_drop then can_drop = true end
    if feature.should_hold then can_hold = true end
  end
  return can_drop, can_hold
end

-- Lets the features hold a job that is being claimed, or else take what it needs to run.
-- `slot` is "free" if the job would start at once, "busy" if it would wait in the worker, and nil
-- if it is going back to its queue. Returns "held", "needs_slot", or nil if the job is admitted.
local function hold_or_admit(job, slot)
  local reason, kind = query(job, "should_hold", slot)
  if not reason then
    notify(job, "on_admit", slot)
  elseif reason == "needs_slot" then
    return reason
  elseif dispatch(kind, "on_hold", job, job.ties[kind], reason) then
    return "held"
  end
  return nil
end

return {
  kinds = kinds,
  dispatch = dispatch,
  notify = notify,
  query = query,
  can_drop_or_hold = can_drop_or_hold,
  hold_or_admit = hold_or_admit,
}
