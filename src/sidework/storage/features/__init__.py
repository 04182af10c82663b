"""Each feature's calls to Redis."""
