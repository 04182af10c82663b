-- Keeps the result of a chain's job for the next stage. The tie is { batch, stage, index, ... }.
-- The job also has a batch tie, which does the rest.

-- storage/features/batches.py reads a bounded number of bytes at a time. For that, the sizes of
-- the results are added up in blocks of this many jobs.
local BLOCK = 100

local function on_update(_, tie, fields)
  local batch = key.batch .. tie.batch
  if call("HEXISTS", batch, "ended") == 0 and call("EXISTS", batch) == 1 then
    local results = batch .. ":results:" .. tie.stage
    for name, value in pairs(fields) do
      call("HSET", results, name, value)
      call("HINCRBY", results, "bytes " .. math.floor(tie.index / BLOCK), #value)
    end
  end
  return tie
end

return { on_update = on_update }
