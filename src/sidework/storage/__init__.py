"""Everything that knows about Redis: key names, scripts, the client, and operations as plans."""
