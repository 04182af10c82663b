--include lib/budget
--include lib/queues

-- Returns to their queue the jobs that have woken workers. The workers then claim as usual.
-- It moves at least one, and more while the budget lasts.
local function clear_landing(queue)
  repeat
    local raw = call("LINDEX", key.landing .. queue, "0")
    if not raw or to_queue("RPUSH", queue, { raw }, 1, 1) then return end
    call("LTRIM", key.landing .. queue, "1", "-1")
    spend(#raw + 2000)
  until not has_budget()
end

-- The same for the first `count` of some queues, while the budget lasts.
local function clear_landings(queues, count)
  for i = 1, count do
    if has_budget() then clear_landing(queues[i]) end
  end
end
