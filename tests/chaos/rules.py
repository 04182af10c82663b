"""The numbers on which the jobs, the faults and the audit agree."""

STOP_TIMEOUT = 1.0  # `sidework run -t`. Slow jobs outlast it.
ITEMS = 30  # In each job with a cursor.
STEPS = ("reserve", "charge", "ship")
AT_ONCE = {"limited": 2, "unique": 1}  # For each key.
RATE, RATE_PERIOD = 20, 1.0
TICK = 2.0
TIMEOUT = 0.5  # Of the job that waits for a subprocess.
EXPIRES = 2.0  # Of the jobs that come faster than their rate lets them start.
LONGEST_IDLE = 5.0  # For a worker that can reach Redis, while jobs keep coming.
LONGEST_CALL = 0.05  # To Redis, apart from the time to move one payload:
SECONDS_PER_BYTE = 0.015 / 1e6  # A script reads it, stores it, logs it and replies with it.
