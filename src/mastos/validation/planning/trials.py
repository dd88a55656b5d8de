"""Running the gate on simulated cohorts, and keeping what it said."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np

from mastos.core.job import cores
from mastos.core.workers import run_each
from mastos.validation.planning.cohorts import Cohorts
from mastos.validation.policy import Policy
from mastos.validation.results import Result
from mastos.validation.verdict import decide

_MOST_PROCESSES = 8


@dataclass(frozen=True)
class Outcome:
    """The gate's verdict on one simulated cohort."""

    passed: bool
    obstacles: dict[str, Result]
    """Each check that held the cohort back, by name, with its worst result."""
    judged_all: bool
    """Whether no group was too small for a required check, so that more patients would bring no new test."""
    work: float
    """Roughly what the verdict cost, in figures on a small table. A clock would make the plan depend on the machine."""


def _name(result: Result, classifies: bool) -> str:
    """Return a check's name without the group or reader, which chance alone picks among simulated ones."""
    name = f"{result.title} by {result.by}" if result.by else result.title
    return f"{name} ({result.subject})" if result.subject and classifies else name


def _judge(cohorts: Cohorts, policy: Policy, seed: int, batch: tuple[int, range]) -> list[Outcome]:
    (patients, numbers), outcomes = batch, []
    for number in numbers:
        table = cohorts.draw(np.random.default_rng([seed, patients, number]), patients)
        verdict = decide(table, policy)
        # Of the results under one name the last stays, which is the first to fail if any does.
        against = (r for status in ("insufficient", "fail") for r in verdict.checks[::-1] if r.status == status)
        overall = sum(result.by is None for result in verdict.checks)
        outcomes.append(
            Outcome(
                verdict.verdict == "pass",
                {_name(result, table.classifies): result for result in against},
                not any(result.required and result.status == "not_judged" for result in verdict.checks),
                10 + len(verdict.checks) + overall * len(table) / 1000,
            )
        )
    return outcomes


class Trials:
    """The outcomes so far at each size. Every cohort has its own seed, so the number of cores changes none."""

    def __init__(self, cohorts: Cohorts, policy: Policy, seed: int) -> None:
        self._judge = partial(_judge, cohorts, policy, seed)
        self.outcomes: dict[int, list[Outcome]] = defaultdict(list)

    def run(self, patients: int, count: int) -> list[Outcome]:
        """Judge `count` more cohorts of this size, and return all its outcomes."""
        done, processes = self.outcomes[patients], min(cores(), _MOST_PROCESSES)
        if count == 1:
            done += self._judge((patients, range(len(done), len(done) + 1)))
        elif count > 1:
            # The number of batches stays the same, since another would start the processes anew.
            ends = np.linspace(len(done), len(done) + count, processes + 1).round().astype(int)
            batches = [(patients, range(ends[part], ends[part + 1])) for part in range(processes)]
            done += chain.from_iterable(run_each(self._judge, batches, f"cohorts of {patients:,} patients"))
        return done
