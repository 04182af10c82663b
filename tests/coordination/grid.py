"""A job for every feature and every pair of features, which a test ends all in the same way."""

from itertools import combinations

from sidework import Concurrency, Rate, Unique, current
from tests.support import wait_until

LOCKS = {"unique": True, "started": Unique(until="started"), "debounce": Unique(debounce=0.01)}
FLOWS = {"batch", "chain"}
FEATURES = [*LOCKS, "concurrency", "rate", "batch", "chain", "result", "cursor"]
FULL = [
    ("unique", "concurrency", "rate", "result", "cursor"),
    ("batch", "chain", "concurrency", "rate", "result"),
]


def is_allowed(pair):
    return not (pair[0] in LOCKS and pair[1] in {*LOCKS, *FLOWS})


ALL = [*combinations(FEATURES, 1), *filter(is_allowed, combinations(FEATURES, 2)), *FULL]


class Case:
    """One combination of features: the job under test, and a rival that shares its limits."""

    def __init__(self, rig, features, act, **options):
        self.rig, self.features, self.name = rig, set(features), "+".join(features)
        limits = {
            "concurrency": Concurrency(1, name=f"{self.name} at once"),
            "rate": Rate(1, per=0.02, name=f"{self.name} rate"),
        }
        limit = [limits[each] for each in features if each in limits]
        unique = next((LOCKS[each] for each in features if each in LOCKS), False)
        keep = 60 if "result" in features else None

        @rig.job(
            name=self.name, queue="subject", unique=unique, limit=limit, keep_result=keep, **options
        )
        async def subject():
            if "cursor" in features:
                current().checkpoint(1)
            await act(self)

        @rig.job(name=f"{self.name} rival", limit=limit)
        async def rival(gate: str):
            await rig.gate(gate)
            rig.seen.append(f"{self.name} rival")

        self.subject, self.rival = subject, rival

    def enqueue(self, **using):
        rig, member = self.rig, self.subject.using(**using).bind()
        if "chain" in self.features:
            member = rig.app.chain(member, rig.note.bind(f"{self.name} next"))
        if "batch" in self.features:
            self.flow = rig.batch(member, **rig.callbacks(f"{self.name} "))
        else:
            self.flow = rig.call(member, "enqueue")

    def noted(self):
        return sorted(each.split()[1] for each in self.rig.seen if each.split()[0] == self.name)

    def owed(self, succeeded, died):
        words = {
            "rival": True,
            "next": "chain" in self.features and succeeded,
            "complete": "batch" in self.features,
            "success": "batch" in self.features and succeeded,
            "dead": "batch" in self.features and died,
        }
        return sorted(word for word, is_owed in words.items() if is_owed)


class Grid:
    def __init__(self, rig):
        self.rig, self.jobs = rig, rig.app.admin.jobs

    def define(self, act=None, grid=ALL, **options):
        """`act` is what each subject does on its first run, once the test says `go`."""

        async def gated(case):
            await self.rig.gate("go")
            if act and self.rig.once(case.name):
                await act()

        self.cases = [Case(self.rig, features, gated, **options) for features in grid]
        self.rig.start(queues=["default"], concurrency=len(grid))
        return self

    def enqueue(self, **using):
        for case in self.cases:
            case.enqueue(**using)
        return self

    def add_rivals(self):
        for case in self.cases:
            case.rival.enqueue("rivals")
        return self

    def work(self):
        self.worker = self.rig.start(queues=["subject"], concurrency=len(self.cases))
        return self

    def start(self):
        """Have every subject running, and every rival that it keeps out waiting."""
        return self.enqueue().work().contend()

    def contend(self):
        self.all_in("running")
        self.rig.release("rivals")
        self.add_rivals()
        free = [f"{case.name} rival" for case in self.cases if "concurrency" not in case.features]
        self.rig.saw(*free)
        self.rig.until(waiting=len(self.cases) - len(free))
        assert all(
            case.subject.enqueue().duplicate for case in self.cases if "unique" in case.features
        )
        return self

    def go(self):
        self.rig.release("go")
        return self

    def all_in(self, state):
        subjects = self.jobs(state, queue="subject")
        wait_until(
            lambda: subjects.count() == len(self.cases), 60, what=f"every subject in {state}"
        )
        return subjects

    def cancel(self, state):
        for entry in self.all_in(state).page(100).entries:
            self.rig.call(self.rig.app.handle(entry.id), "cancel")

    def check(self, succeeded, died=False):
        self.rig.release("rivals")
        self.rig.saw(*(f"{case.name} rival" for case in self.cases))
        self.rig.finish()
        noted = {case.name: case.noted() for case in self.cases}
        assert noted == {case.name: case.owed(succeeded, died) for case in self.cases}
        for case in self.cases:
            if case.features & FLOWS:
                assert case.flow.status().state == ("succeeded" if succeeded else "failed"), (
                    case.name
                )
            elif case.features & LOCKS.keys():
                assert not case.subject.enqueue().duplicate, case.name
