-- Keeps the result of a chain's job for the next stage. The tie is {batch, stage, index, ...}, and
-- features/batch.lua does the rest.
features.chain = {
  noted = function(_, tie, fields)
    if call("HEXISTS", key.batch .. tie.batch, "ended") == 0 and call("EXISTS", key.batch .. tie.batch) == 1 then
      local results = key.batch .. tie.batch .. ":results:" .. tie.stage
      for name, value in pairs(fields) do
        call("HSET", results, name, value)
        -- By these sums, storage/features/batches.py reads a bounded number of bytes at a time.
        call("HINCRBY", results, "bytes " .. math.floor(tie.index / 100), #value)
      end
    end
    return tie
  end,
}
