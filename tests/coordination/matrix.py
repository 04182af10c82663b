"""A job for every feature and every pair of features, which a test ends all in the same way."""

import itertools

from sidework import Concurrency, Rate, Unique, current
from tests.support import wait_until

UNIQUE_OPTIONS = {
    "unique": True,
    "started": Unique(until="started"),
    "debounce": Unique(debounce=0.01),
}
WORKFLOWS = {"batch", "chain"}
FEATURES = [*UNIQUE_OPTIONS, "concurrency", "rate", "batch", "chain", "result", "cursor"]
LARGEST_COMBINATIONS = [
    ("unique", "concurrency", "rate", "result", "cursor"),
    ("batch", "chain", "concurrency", "rate", "result"),
]


def is_allowed(pair):
    """Returns whether one job may use both features of a pair."""
    return not (pair[0] in UNIQUE_OPTIONS and pair[1] in {*UNIQUE_OPTIONS, *WORKFLOWS})


ALL_COMBINATIONS = [
    *itertools.combinations(FEATURES, 1),
    *filter(is_allowed, itertools.combinations(FEATURES, 2)),
    *LARGEST_COMBINATIONS,
]


class FeatureCase:
    """One combination of features, with the job under test (the subject) and a rival job.

    The subject has a queue of its own. The rival shares the subject's limits. It and all callbacks
    use the queue `default`.
    """

    def __init__(self, harness, features, act, **options):
        self.harness, self.features, self.name = harness, set(features), "+".join(features)
        limits = {
            "concurrency": Concurrency(1, name=f"{self.name} at once"),
            "rate": Rate(1, per=0.02, name=f"{self.name} rate"),
        }
        limit = [limits[each] for each in features if each in limits]
        unique = next((UNIQUE_OPTIONS[each] for each in features if each in UNIQUE_OPTIONS), False)
        keep = 60 if "result" in features else None

        @harness.job(
            name=self.name, queue="subject", unique=unique, limit=limit, keep_result=keep, **options
        )
        async def subject():
            if "cursor" in features:
                current().checkpoint(1)
            await act(self)

        @harness.job(name=f"{self.name} rival", limit=limit)
        async def rival(gate: str):
            await harness.block_until_released(gate)
            harness.seen.append(f"{self.name} rival")

        self.subject, self.rival = subject, rival

    def enqueue(self, **using):
        """Enqueues the subject, in a chain or a batch if those are among the features."""
        harness, member = self.harness, self.subject.using(**using).bind()
        if "chain" in self.features:
            member = harness.app.chain(member, harness.recording_job.bind(f"{self.name} next"))
        if "batch" in self.features:
            self.flow = harness.make_batch(member, **harness.batch_callbacks(f"{self.name} "))
        else:
            self.flow = harness.call(member, "enqueue")

    def recorded(self):
        """Returns which of this case's rival, next chain step and batch callbacks have run."""
        return sorted(each.split()[1] for each in self.harness.seen if each.split()[0] == self.name)

    def expected(self, succeeded, died):
        """Returns what `recorded` should return, given how the subject has ended."""
        words = {
            "rival": True,
            "next": "chain" in self.features and succeeded,
            "complete": "batch" in self.features,
            "success": "batch" in self.features and succeeded,
            "dead": "batch" in self.features and died,
        }
        return sorted(word for word, is_expected in words.items() if is_expected)


class FeatureMatrix:
    """A `FeatureCase` for each combination, all driven together. Most methods return `self`."""

    def __init__(self, harness):
        self.harness, self.jobs = harness, harness.app.admin.jobs

    def define(self, act=None, combinations=ALL_COMBINATIONS, **options):
        """Defines the jobs, and starts a worker for the rivals and callbacks.

        Each subject blocks until `release_subjects`, and then awaits `act()` on its first run.
        """

        async def gated(case):
            await self.harness.block_until_released("go")
            if act and self.harness.first_time(case.name):
                await act()

        self.cases = [
            FeatureCase(self.harness, features, gated, **options) for features in combinations
        ]
        self.harness.start_worker(queues=["default"], concurrency=len(combinations))
        return self

    def enqueue(self, **using):
        """Enqueues every subject, with these `using` options."""
        for case in self.cases:
            case.enqueue(**using)
        return self

    def enqueue_rivals(self):
        """Enqueues every rival."""
        for case in self.cases:
            case.rival.enqueue("rivals")
        return self

    def start_worker(self):
        """Starts a worker with a slot for every subject."""
        self.worker = self.harness.start_worker(queues=["subject"], concurrency=len(self.cases))
        return self

    def run_with_rivals(self):
        """Gets every subject running, and every rival that it keeps out waiting."""
        return self.enqueue().start_worker().make_rivals_wait()

    def make_rivals_wait(self):
        """Once the subjects run, enqueues the rivals and checks that limits and locks hold."""
        self.wait_for_state("running")
        self.harness.release("rivals")
        self.enqueue_rivals()
        free = [f"{case.name} rival" for case in self.cases if "concurrency" not in case.features]
        self.harness.wait_until_seen(*free)
        self.harness.wait_for_counts(waiting=len(self.cases) - len(free))
        assert all(
            case.subject.enqueue().duplicate for case in self.cases if "unique" in case.features
        )
        return self

    def release_subjects(self):
        """Unblocks the subjects."""
        self.harness.release("go")
        return self

    def wait_for_state(self, state):
        """Waits until every subject is in `state`, and returns them as an admin selection."""
        subjects = self.jobs(state, queue="subject")
        wait_until(
            lambda: subjects.count() == len(self.cases), 60, what=f"every subject in {state}"
        )
        return subjects

    def cancel_all(self, state):
        """Waits until every subject is in `state`, and cancels them all."""
        for entry in self.wait_for_state(state).page(100).entries:
            self.harness.call(self.harness.app.handle(entry.id), "cancel")

    def assert_outcome(self, succeeded, died=False):
        """Asserts that the right rivals and callbacks have run, and that nothing is still held."""
        self.harness.release("rivals")
        self.harness.wait_until_seen(*(f"{case.name} rival" for case in self.cases))
        self.harness.finish_and_check_keys()
        recorded = {case.name: case.recorded() for case in self.cases}
        assert recorded == {case.name: case.expected(succeeded, died) for case in self.cases}
        for case in self.cases:
            if case.features & WORKFLOWS:
                state = "succeeded" if succeeded else "failed"
                assert case.flow.status().state == state, case.name
            elif case.features & UNIQUE_OPTIONS.keys():
                assert not case.subject.enqueue().duplicate, case.name
