"""The code that runs in each system's own environment.

An adapter registers the functions of `jobs` with its system. For `producer`, it defines those of
these functions that the system supports, each as def or async def:

- `enqueue(job, argument)` and `aenqueue(job, argument)`
- `enqueue_in(job, argument, seconds)`
- `enqueue_many(job, rows)`

For `wide`, it defines `define(job, name, queue, delay)`, which returns a task, and
`send(task, args, kwargs)`. If the system supports them, it also defines `asend`, `send_all(calls)`
and `add_middleware()`.
"""
