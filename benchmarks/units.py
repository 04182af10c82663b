"""The units that several measures report. A figure is looked up by its unit."""

RATE = "jobs/s"
CPU_PER_JOB = "µs CPU/job"
ELAPSED_MS = "ms"
CPU_MS = "ms of CPU"
RSS = "MB RSS"
RSS_GROWTH = "MB grown"
