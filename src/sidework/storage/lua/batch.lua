#!lua flags=allow-oom
-- Gives a batch an order that adds no job, so that a full server takes it too. It is harmless twice.
-- ARGV: the order as JSON. Returns why it was refused, or nil.
--include lib/places

return react("batch", "order", cjson.decode(ARGV[1]), {})
