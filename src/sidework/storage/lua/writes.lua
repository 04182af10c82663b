#!lua flags=allow-oom
-- Several writes that no job depends on, so one that Redis refuses is passed over.
--include lib/several

return several("")
