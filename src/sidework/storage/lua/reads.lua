#!lua flags=no-writes
-- Several reads. A key of the wrong type, which a foreign hand has made, reads as absent.
--include lib/several

return several("WRONGTYPE")
