"""What a model gives away by keeping a member for each fold, each with the means of its own training cases."""

import pandas as pd

from mastos.core.bundle import Card
from mastos.study.task import Holding

_SMALLEST_FOLD = "patients_in_smallest_fold"
# The mean and the spread of two patients give both of their values.
_FEWEST_PATIENTS = 3


def fold_facts(cases: pd.DataFrame) -> dict[str, int]:
    """Return what such a model must note in `Fitted.preprocessing`, given its cases with their `group` and `fold`."""
    return {_SMALLEST_FOLD: int(cases.groupby("fold")["group"].nunique().min())}


def fold_contents(card: Card) -> list[Holding]:
    """Return what the differences between the members' means hold, which is each fold's own mean."""
    split = card.params["split"]
    # Bundles of formats 1 to 4 do not note it. Folds of patients are even, but one of sites may be of any size.
    usual = card.provenance.development_patients // split["folds"] if split["keep_whole"] == "patient" else 1
    if card.preprocessing.get(_SMALLEST_FOLD, usual) >= _FEWEST_PATIENTS:
        return []
    what = "The mean features of each fold of the cross-validation, one of which may hold only one or two patients."
    return [Holding(what, True)]
