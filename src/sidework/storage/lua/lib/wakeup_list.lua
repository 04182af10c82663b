-- An idle worker blocks on BLMOVE, which moves the next job from its queue to the queue's wake-up
-- list. The worker's next call returns the job to the queue and then claims as usual.
local budget = require("lib/budget")
local queue = require("lib/queue")

local JOB_COST = 2000

-- Returns the jobs in a wake-up list to their queue: one, and more while the budget lasts.
local function drain(name)
  local list = key.wakeup_list .. name
  repeat
    local raw = call("LINDEX", list, "0")
    if not raw then return end
    local rejection = queue.push_front(name, { raw }, 1, 1)
    if rejection then return end
    call("LTRIM", list, "1", "-1")
    budget.spend(#raw + JOB_COST)
  until not budget.remains()
end

-- Drains the wake-up lists of the first `count` of these queues, while the budget lasts.
local function drain_all(names, count)
  for i = 1, count do
    if budget.remains() then drain(names[i]) end
  end
end

return { drain = drain, drain_all = drain_all }
