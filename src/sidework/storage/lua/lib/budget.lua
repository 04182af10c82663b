-- Limits how long one call blocks Redis. Work is counted in bytes of payload, and other work as
-- the number of bytes that take as long to move. A loop stops when the budget is spent and leaves
-- the rest to the next call, so a call exceeds the budget by at most one payload.

local budget = { left = 2e6 }

function budget.spend(bytes)
  budget.left = budget.left - bytes
end

function budget.remains()
  return budget.left > 0
end

return budget
