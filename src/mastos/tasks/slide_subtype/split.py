"""The split stage: check the case table, and write the development and external manifests."""

import pandas as pd

from mastos.cohort.tables import Table
from mastos.features.bags.card import planned_kind
from mastos.runtime.errors import InputError, Problem
from mastos.tasks import splitting
from mastos.tasks.slide_subtype.inputs import kinds_of, one_kind, read_inputs
from mastos.tasks.slide_subtype.settings import params_of
from mastos.tasks.slides import scale_problems
from mastos.tasks.study import StudyTask


def check(study_task: StudyTask) -> splitting.Checked:
    params = params_of(study_task)

    def read(table: Table, problems: list[Problem]) -> pd.DataFrame:
        inputs = read_inputs(table, problems)
        problems += scale_problems(table)
        try:
            one_kind(kinds_of(inputs, planned_kind(params.encoder, params.tiles)), table.path)
        except InputError as error:
            problems += error.problems
        return inputs

    return splitting.check(study_task, read, ["cases", "slides"])


def run(study_task: StudyTask) -> None:
    splitting.write_manifests(study_task, check(study_task))
