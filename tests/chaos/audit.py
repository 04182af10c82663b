"""Checks the records of a chaos run against the promises."""

import math
from collections import Counter, defaultdict
from itertools import accumulate, pairwise

from tests.chaos import rules
from tests.chaos.history import ACK_LAG, CURSOR_LAG, START_LAG, Fault
from tests.chaos.progress import Progress, long_calls

_CUT_SHORT = (None, "Interrupted", "CancelledError")
_FAILURES = ("Planned", "Unavailable", "Unreachable")
_STUCK_AFTER = 2.0  # Seconds past its timeout after which a job's process is replaced.


def grouped(things, key):
    groups = defaultdict(list)
    for thing in things:
        groups[key(thing)].append(thing)
    return groups


class Audit:
    """The result of the checks.

    `problems` lists the evidence for each broken promise. `excused` counts repeats by their cause.
    """

    def __init__(self, enqueues, runs, history, dead):
        self.problems, self.excused, self.checked = defaultdict(list), Counter(), Counter()
        self._history, self._dead = history, Counter(dead)
        self._by_number = grouped(runs, lambda run: run.number)
        self._by_name = grouped(runs, lambda run: run.name)
        self._unique = grouped(self._by_name["unique"], lambda run: run.jid)
        ticks = grouped(self._by_number.pop(0, []), lambda run: run.jid)
        self._enqueues, self._runs = enqueues, runs
        history.faults += map(_replacement_for, self._by_name["stuck"])

        for enqueue in enqueues:
            self._check_enqueue(enqueue)
        for own in [*self._by_number.values(), *ticks.values()]:
            if own[0].name == "stuck":
                self._check_stuck(own)
            elif len(own) > 1 or own[0].marks or own[0].attempt > 1:
                self._check_attempts(own)
                self._check_marks(own)
        for name, most in rules.AT_ONCE.items():
            self._check_overlaps(name, most)
        self._check_rate()
        self._check_ticks(
            sorted(marks[0].value for own in ticks.values() if (marks := _marks(own, "tick")))
        )

    def check_progress(self, last_seen, slow_calls):
        """`last_seen` has, by pid, when each worker was last known to be alive."""
        progress = Progress(self._enqueues, self._history)
        by_process = grouped(self._runs, lambda run: (run.host, run.pid))
        self.checked["worker processes"] += len(by_process)
        too_long = long_calls(slow_calls, self._enqueues, self._by_number, self._history)
        found = {
            "a worker made no progress": progress.idle_workers(by_process, last_seen),
            "a rate let nothing through": progress.idle_rate(self._by_name["expiring"]),
            "a call to Redis was too long": too_long,
        }
        for problem, cases in found.items():
            for case in cases:
                self._report(problem, case)

    def _report(self, problem, *evidence):
        self.problems[problem].append(evidence)

    def _check_enqueue(self, enqueue):
        self.checked["calls that raised" if enqueue.raised else "jobs accepted"] += (
            1 if enqueue.raised else len(enqueue.numbers) - len(enqueue.never)
        )
        if enqueue.raised and not self._history.stalled(
            "producer", None, enqueue.start, enqueue.end
        ):
            self._report("enqueue raised with no fault", enqueue)
        if enqueue.holder:
            self._check_duplicate(enqueue)
        for number in enqueue.numbers:
            if enqueue.optional:
                self._check_expiry(enqueue, self._by_number.get(number, ()))
            elif not (runs := self._by_number.get(number)):
                if not enqueue.raised and number not in enqueue.never:
                    self._report("lost", number, enqueue)
            elif number in enqueue.never:
                self._report("ran, and should not have", *runs)
            else:
                if not self._is_finished(runs):
                    self._report("lost", *runs)
                if runs[0].start < enqueue.start + enqueue.delay:
                    self._report("started before it was due", enqueue, runs[0])
                for earlier in enqueue.after.get(number, ()):
                    if self._finished_at(earlier) > runs[0].start:
                        self._report(
                            "started before what it waits for",
                            runs[0],
                            *self._by_number.get(earlier, ()),
                        )

    def _check_expiry(self, enqueue, runs):
        for run in runs:
            expired_for = self._history.seconds_connected(
                run.host, run.pid, enqueue.end + rules.EXPIRES, run.start
            )
            if expired_for > START_LAG:
                self._report("started after it had expired", enqueue, run)

    def _check_stuck(self, runs):
        """A stuck job may run again only if its claim was lost, or its process ended earlier."""
        self.checked["jobs stuck past their timeout"] += 1
        for run in runs[:-1]:
            others = (
                other
                for other in self._by_name["stuck"]
                if (other.host, other.pid) == (run.host, run.pid)
            )
            if next(others) is run and not self._history.undone(run.start, runs[-1].start):
                self._report("ran again after its timeout", *runs)

    def _is_finished(self, runs):
        if runs[0].name == "stuck":
            return self._dead[runs[0].number] == 1
        if runs[0].name == "doomed":
            return self._dead[runs[0].number] == 1 and self._finished_at(runs[0].number) < math.inf
        return not self._dead[runs[0].number] and any(run.outcome == "ok" for run in runs)

    def _finished_at(self, number):
        runs = self._by_number.get(number, ())
        ends = (
            run.end
            for run in runs
            if run.outcome == "ok" or (run.name, run.attempt) == ("doomed", 2)
        )
        return min(filter(None, ends), default=math.inf)

    def _check_duplicate(self, enqueue):
        self.checked["duplicates refused"] += 1
        history = self._history
        holds = (
            history.seconds_connected(run.host, run.pid, run.end or math.inf, enqueue.start)
            < ACK_LAG
            for run in self._unique.get(enqueue.holder, ())
        )
        if not any(holds) and not history.undone(enqueue.start, enqueue.end):
            self._report(
                "refused for a holder that had ended",
                enqueue,
                *self._unique.get(enqueue.holder, ()),
            )

    def _check_attempts(self, runs):
        """Each attempt has one run whose end Redis stored. Any other run of it needs a fault."""
        if len({run.jid for run in runs}) > 1:
            self._report("enqueued twice", *runs)
        attempts = grouped(runs, lambda run: run.attempt)
        for attempt, own in attempts.items():
            if attempt > 1 and not any(
                run.outcome in _FAILURES for run in attempts.get(attempt - 1, ())
            ):
                self._report("spent an attempt without failing", *runs)
            for run in own:
                fault = run.outcome in _FAILURES[1:] and self._history.stalled(
                    run.host, run.pid, run.start, run.end
                )
                if fault is None or run.outcome not in ("ok", *_CUT_SHORT, *_FAILURES):
                    self._report("failed with no fault", run)
            if len(own) > 1:
                causes = [(run, self._history.cause(run)) for run in own]
                self._excuse("resumed runs" if own[0].name.endswith("cursor") else "runs", causes)
                if any(run.outcome in _CUT_SHORT and not fault for run, fault in causes):
                    self._report("cut short with no fault", *own)

    def _excuse(self, what, repeats):
        """Check that all but one of the `(run, fault)` pairs in `repeats` have a fault."""
        faults = [fault for _, fault in repeats if fault]
        if len(faults) < len(repeats) - 1:
            self._report(f"{what} repeated with no fault", *(run for run, _ in repeats))
        else:
            self.excused.update((what, fault.name) for fault in faults[: len(repeats) - 1])

    def _check_marks(self, runs):
        cause = self._history.cause
        if _marks(runs, "wrong"):
            self._report("was given a wrong result or argument", *runs)
        if not any(run.outcome == "ok" for run in runs):
            return
        for what, kind, wanted in (
            ("item", "cursor", range(rules.ITEMS)),
            ("step", "steps", rules.STEPS),
        ):
            if not runs[0].name.endswith(kind):
                continue
            self.checked[f"{what}s"] += len(wanted)
            done = grouped(
                ((run, mark) for run in runs for mark in run.marked(what)),
                lambda each: each[1].value,
            )
            if done.keys() != set(wanted):
                self._report(f"{what}s skipped", *runs)
            for times in done.values():
                if len(times) > 1:
                    self._excuse(
                        f"{what}s",
                        [(run, cause(run, CURSOR_LAG, mark.time)) for run, mark in times],
                    )
        for saved in _marks(runs, "saved"):
            for run in runs:
                again = any(
                    mark.value == saved.value and mark.time > saved.time
                    for mark in run.marked("step")
                )
                if again and not (
                    self._history.fence(run) or self._history.undone(saved.time, saved.time)
                ):
                    self._report("a saved step ran again", *runs)

    def _check_overlaps(self, name, most):
        keyed = [run for run in self._by_name[name] if run.marks and not self._history.fence(run)]
        self.checked[f"{name} runs"] += len(keyed)
        for runs in grouped(keyed, lambda run: run.marks[0].value).values():
            changes = [(run.start, 1) for run in runs] + [
                (self._history.last_moment(run), -1) for run in runs
            ]
            changes.sort()
            for (moment, _), running in zip(
                changes, accumulate(change for _, change in changes), strict=True
            ):
                if running > most:
                    there = [
                        run for run in runs if run.start <= moment <= self._history.last_moment(run)
                    ]
                    self._report(f"over {most} {name} at once", *there)

    def _check_rate(self):
        """Check the rate. A run in a frozen process may start long after Redis admitted it."""
        stalled = self._history.stalled
        runs = [
            run
            for run in self._by_name["rated"]
            if not stalled(run.host, run.pid, run.start, run.start)
        ]
        self.checked["rated runs"] += len(runs)
        for periods in (1, 3):
            for first, last in zip(runs, runs[periods * rules.RATE :], strict=False):
                too_soon = last.start - first.start < periods * rules.RATE_PERIOD - START_LAG
                if too_soon and not self._history.undone(first.start, last.start):
                    self._report("over the rate", first, last)

    def _check_ticks(self, times):
        """Check that each period has one job. Only an outage of Redis excuses a gap."""
        self.checked["ticks"] += len(times)
        periods = [math.floor(moment / rules.TICK) for moment in times]
        for index in range(
            1, len(periods) - 1
        ):  # One that was made in the last instant bears the next one's time.
            if (
                periods[index - 1] + 1 < periods[index] == periods[index + 1]
                and times[index] % rules.TICK < 0.1
            ):
                periods[index] -= 1
        for earlier, later in pairwise(periods):
            if earlier == later and not self._history.undone(
                later * rules.TICK, (later + 1) * rules.TICK
            ):
                self._report("tick doubled", later * rules.TICK)
            for start in (period * rules.TICK for period in range(earlier + 1, later)):
                end = start + rules.TICK
                if self._history.seconds_connected(
                    None, None, start, end
                ) > rules.TICK / 2 and not self._history.undone(start, end):
                    self._report("tick missed", start)


def _replacement_for(stuck):
    """The replacement of a process with a stuck job. It affects the other jobs as a deploy does."""
    start = stuck.start + rules.TIMEOUT + _STUCK_AFTER
    deadline = start + rules.STOP_TIMEOUT
    return Fault(
        "a neighbour's timeout", "deploy", stuck.host, {stuck.pid}, start, deadline + 2, deadline
    )


def _marks(runs, what):
    return [mark for run in runs for mark in run.marked(what)]
