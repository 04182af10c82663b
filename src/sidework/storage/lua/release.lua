#!lua flags=allow-oom
-- Releases a worker that is known to have ended, or as many of its jobs as one call may.
-- ARGV: its identity, and as JSON the claims to blame (see lib/recover.lua).
--include lib/recover

return { recover(ARGV[1], cjson.decode(ARGV[2])) }
