-- How much one call may do, counted in bytes of payload. A loop stops once the budget is spent, and
-- leaves the rest to the next call, so a call exceeds it by one payload at most.

local budget = 2e6

local function spend(bytes)
  budget = budget - bytes
end

local function has_budget()
  return budget > 0
end
