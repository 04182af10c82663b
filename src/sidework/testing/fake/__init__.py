"""The in-memory replacement for Redis that `Jobs` uses."""
