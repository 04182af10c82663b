"""Random jobs made of loops, checkpoints and steps, stopped at random places."""

import random
from itertools import count

import pytest

from tests.support import leftovers


def program(rng, depth, top=False):
    """A list of parts. A job has one cursor of its own, so only the last part may use it."""
    kinds = ["sequence", "keyed", "step"] if depth else ["work"]
    parts = [
        (kind, rng.randint(0, 3), [] if kind == "work" else program(rng, rng.randrange(depth)))
        for kind in rng.choices(kinds, k=rng.randint(2 if top else 1, 3) if depth else 1)
    ]
    return [*parts, ("pages", 2, program(rng, 1))] if top else parts


async def perform(job, parts, work, path=()):
    for index, (kind, size, body) in enumerate(parts):
        here = (*path, index)
        if kind == "work":
            await work(here)
        elif kind == "step":
            await job.astep(str(here), perform, job, body, work, here)
        elif kind == "pages":
            for page in range(job.cursor or 0, size):
                await perform(job, body, work, (*here, page))
                job.checkpoint(page + 1)
        elif kind == "sequence":
            async for n in job.aeach(range(size)):
                await perform(job, body, work, (*here, n))
        else:
            async for n in job.aeach(
                lambda last, size=size: range(last or 0, size), cursor=lambda n: n + 1
            ):
                await perform(job, body, work, (*here, n))


def expected(parts, path=()):
    for index, (kind, size, body) in enumerate(parts):
        here = (*path, index)
        if kind == "work":
            yield here
        for inner in [here] if kind == "step" else [(*here, n) for n in range(size)]:
            yield from expected(body, inner)


def test_a_failure_before_every_item_repeats_and_skips_nothing(harness):
    programs = [program(random.Random(seed), 3, top=True) for seed in range(25)]
    done = [[] for _ in programs]

    @harness.job(retry=10_000)
    async def run(seed: int):
        async def work(path):
            harness.fail_once((seed, path))
            done[seed].append(path)

        await perform(harness.current(), programs[seed], work)
        harness.fail_once(seed)

    worker = harness.start_worker()
    for handle in [run.enqueue(seed) for seed in range(len(programs))]:
        handle.result(60)
    worker.stop()
    assert done == [list(expected(parts)) for parts in programs]
    assert sum(map(len, done)) > 200
    assert leftovers(harness.redis) == []


@pytest.mark.parametrize("seed", range(4))
def test_deploys_and_failures_at_any_item_repeat_and_skip_nothing(harness, seed):
    rng = random.Random(seed)
    parts = next(
        parts
        for _ in count()
        if 15 <= len(list(expected(parts := program(rng, 3, top=True)))) <= 30
    )
    fates = {path: rng.choice(["deploy", "failure", None]) for path in expected(parts)}

    async def work(path):
        if fates[path] == "failure":
            harness.fail_once(path)
        harness.seen.append(path)
        if fates[path] == "deploy":
            await harness.simulate_deploy()

    @harness.job
    async def run():
        await perform(harness.current(), parts, work)
        return harness.current().attempt

    handle = run.enqueue()
    harness.run_to_end(handle)
    assert harness.seen == list(fates)
    assert handle.result(0) == 1 + list(fates.values()).count("failure")
    assert leftovers(harness.redis) == []
