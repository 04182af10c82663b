#!lua flags=allow-oom
-- An operator's move of some jobs out of one place. Those that have left it since they were read are passed over.
-- ARGV: lane, serial, the new state ("queued", "scheduled", "dead" or "deleted"), the kind of place, its key,
-- and for each job: its payload, its mark, the payload to store or "", and its queue or its due time.
-- Returns the positions (from 0) of the jobs that were not there, and {position, why} for those that were refused.
--include lib/once
--include lib/depths
--include lib/places

local state, kind, place = ARGV[3], ARGV[4], ARGV[5]
local TOMBSTONE = "sidework: taken out"

local function still_in_list(moves)
  local shift
  for _, move in ipairs({ moves[#moves], moves[2] and moves[1] }) do
    local depth = not shift and seek(place, move.held, tonumber(move.mark))
    shift = shift or (depth and depth - move.mark)
  end
  if not shift then return end
  if #moves == 1 then -- It has just been seen there, and may be large.
    moves[1].mark, moves[1].there = moves[1].mark + shift, true
    return
  end
  local first, depths = math.max(moves[1].mark + shift, 0), {}
  for _, move in ipairs(moves) do depths[move.held] = {} end -- Foreign jobs can be equal to the byte.
  for i, raw in ipairs(from_depth(place, first, moves[#moves].mark + shift - first + 1)) do
    if depths[raw] then table.insert(depths[raw], first + i - 1) end
  end
  for _, move in ipairs(moves) do
    move.mark = table.remove(depths[move.held], 1)
    move.there = move.mark
  end
end

local function each(moves, name)
  local values = {}
  for i = 1, #moves do values[i] = moves[i][name] end
  return values
end

local function see_which_are_there(moves)
  if kind == "list" then return still_in_list(moves) end
  if kind == "hash" then return end
  local scores = call("ZMSCORE", place, unpack(each(moves, "held")))
  for i = 1, #moves do moves[i].there = scores[i] end
end

local function take_all_out(moves)
  if kind == "hash" then
    take_out(kind, place, moves[1].held, moves[1].mark)
  elseif kind == "zset" then
    call("ZREM", place, unpack(each(moves, "held")))
  elseif math.max(unpack(each(moves, "mark"))) == #moves - 1 then -- Give-backs may have changed their order.
    call("LTRIM", place, 0, -#moves - 1)
  else
    -- Each LREM walks the list, so one removes them all. From the front, which is its tail, it walks more slowly.
    for _, move in ipairs(moves) do call("LSET", place, -move.mark - 1, TOMBSTONE) end
    call("LREM", place, moves[1].mark * 2.5 < call("LLEN", place) and -#moves or #moves, TOMBSTONE)
  end
end

-- The payload to store, from what `_shortened` in walk.py has made of it.
local function in_full(held, raw)
  if raw == "" then return held end
  local edge, length, at = string.match(raw, "^%z(%d+) (%d+) ()")
  if not edge then return raw end
  return sub(raw, at, at + length - 1) .. sub(held, edge + 1, -edge - 1) .. sub(raw, at + length)
end

local refusals = {}

-- Features hear of a move only once it is whole, since they may start other jobs.
local function carry_out(moves)
  if #moves == 0 then return end
  if state == "queued" then
    local why = to_queue("LPUSH", moves[1].target, each(moves, "raw"), 1, #moves)
    for _, move in ipairs(why and moves or {}) do refusals[#refusals + 1] = { move.position, why } end
    if why then return end
  elseif state == "scheduled" then
    for _, move in ipairs(moves) do to_timed(key.schedule, move.raw, tonumber(move.target)) end
  elseif state == "dead" then
    call("ZADD", key.dead, now(), moves[1].raw) -- Fails before anything is taken out, if Redis will not have them.
  end
  take_all_out(moves)
  for _, move in ipairs(moves) do
    if state == "dead" then to_dead(move.raw) else announce(move.job, state) end
  end
end

return once(function()
  local moves, missing = {}, {}
  for at = 6, #ARGV, 4 do
    local held, raw = ARGV[at], ARGV[at + 2]
    moves[#moves + 1] =
      { position = #moves, held = held, mark = ARGV[at + 1], raw = in_full(held, raw), target = ARGV[at + 3] }
  end
  see_which_are_there(moves)

  local reviving, run = place == key.dead and state ~= "deleted", {}
  for _, move in ipairs(moves) do
    move.job = tied(move.raw)
    local asks = reviving and move.there and move.job
    -- What one job is granted, such as a lock, it must hold before the next one asks.
    -- And a hash is some feature's, which may move the next job out of it as it hears of this one.
    if asks or kind == "hash" or (state == "queued" and run[1] and run[1].target ~= move.target) then
      carry_out(run)
      run = {}
    end
    if kind == "hash" then move.there = call("HGET", place, move.mark) == move.held end
    local why = asks and ask(move.job, "admits")
    if not move.there then
      missing[#missing + 1] = move.position
    elseif why then
      refusals[#refusals + 1] = { move.position, why }
    else
      if asks then move.job.revived = true end
      run[#run + 1] = move
    end
  end
  carry_out(run)
  return { missing, refusals }
end)
