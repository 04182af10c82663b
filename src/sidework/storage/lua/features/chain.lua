-- Keeps the result of a chain's job for the next stage. The tie is {batch, stage, index, ...}, and
-- features/batch.lua does the rest.
features.chain = {
  noted = function(_, tie, result)
    if call("HEXISTS", key.batch .. tie.batch, "ended") == 0 and call("EXISTS", key.batch .. tie.batch) == 1 then
      call("HSET", key.batch .. tie.batch .. ":results:" .. tie.stage, tie.index, result)
    end
    return tie
  end,
}
