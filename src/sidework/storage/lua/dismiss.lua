#!lua flags=allow-oom
-- Cancels the jobs in one page of a place that would be dropped as they were claimed.
-- ARGV: the kind of place, its key, and a cursor. Returns the next cursor.
--include lib/halt
--include lib/pages

local kind, place = ARGV[1], ARGV[2]
local cursor, raws, marks = page(kind, place, ARGV[3], 250)
for i, raw in ipairs(raws) do
  local job = tied(raw)
  if job and ask(job, "drops") then halt(kind, place, raw, marks[i]) end
end
return cursor
