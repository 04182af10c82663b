--include lib/queues

-- Returns to their queue the jobs that have woken workers. The workers then claim as usual.
local function clear_landing(queue)
  local landed = call("LRANGE", key.landing .. queue, 0, 999)
  if #landed > 0 and not to_queue("RPUSH", queue, landed, 1, #landed) then
    call("LTRIM", key.landing .. queue, #landed, -1)
  end
end
