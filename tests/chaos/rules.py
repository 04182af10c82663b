"""The numbers on which the jobs, the faults and the audit agree."""

STOP_TIMEOUT = 1.0  # `sidework run -t`. Slow jobs outlast it.
ITEMS = 30  # In each job with a cursor.
STEPS = ("reserve", "charge", "ship")
AT_ONCE = {"limited": 2, "unique": 1}  # For each key.
RATE, RATE_PERIOD = 20, 1.0
TICK = 2.0
