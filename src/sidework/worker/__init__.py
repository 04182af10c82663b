"""One worker: it claims jobs, runs them in its slots, and stores how they ended.

- Lifecycle: `process/` or `embedded` starts a `launcher`, which owns the parts below.
- Redis: the `fetcher` claims jobs and stores their moves, and sends the `heartbeat`.
- Jobs: the `pool` hands each job to one of the `runners/`, which calls the `executor`.
- Safety: `guards/` limits the harm that a job can do, and `stalls` reports what gets past it.
"""
