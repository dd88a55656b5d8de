"""The input that a model knows: summarising it for the bundle, and flagging or withholding cases that lie far from it.

A task knows nothing of this. It only says, in `Task.samples`, which numbers describe a case.
"""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from mastos.cohort.feature_table import PREFIX
from mastos.cohort.settings import UnfamiliarSettings
from mastos.core.arrays import Floats
from mastos.core.bundle import Bundle, reading, require_answer
from mastos.core.files import read_json, write_json
from mastos.core.weights import read_weights, write_weights
from mastos.stats.disclosure import of_few_patients
from mastos.stats.novelty import Summary
from mastos.study.store import Inputs
from mastos.study.study import Endpoint
from mastos.study.task import Answers, Task
from mastos.validation.monitoring import COMPONENT

UNFAMILIARITY = "unfamiliarity"
UNUSUAL = "input unlike that of most training cases"
FEWEST_PATIENTS = 10
"""A summary of fewer would say little of their input, and too much of each of them."""

_CARD, _ARRAYS = "known_input.json", "known_input.safetensors"


@dataclass(frozen=True)
class KnownInput:
    """A summary of the features that a model was trained on, with the distances from which it doubts a case."""

    features: list[str]
    summary: Summary
    settings: UnfamiliarSettings

    @classmethod
    def fit(cls, endpoint: Endpoint, inputs: Inputs[Any], answers: Answers) -> tuple[Self | None, Answers]:
        """Return the summary of the development cases, and their answers as judged by summaries without their folds."""
        samples = endpoint.task.samples(inputs)
        samples = samples[samples.index.isin(answers.answered)]
        is_telling = of_few_patients(samples.to_numpy(), inputs.cases.loc[samples.index, "group"].to_numpy(str))
        by_case = _by_case(samples, features := list(samples.columns[~is_telling]))
        cases = inputs.cases.loc[list(by_case)]
        if not features or cases["group"].nunique() < FEWEST_PATIENTS or cases["fold"].nunique() < 2:
            return None, answers
        summary, distances = Summary.fit(list(by_case.values()), cases["fold"].to_numpy(int))
        known = cls(features, summary, endpoint.params.unfamiliar)
        return known, known._judged(answers, pd.Series(distances, list(by_case)))

    def write(self, folder: Path) -> None:
        """Write it into a bundle's folder."""
        write_json(folder / _CARD, {"features": self.features, "settings": self.settings.model_dump()})
        write_weights(folder / _ARRAYS, asdict(self.summary))

    @classmethod
    def read(cls, bundle: Bundle) -> Self | None:
        """Return the bundle's summary. One of too few patients, or from an earlier release, has none."""
        if _CARD not in bundle.card.files:
            return None
        with reading(bundle.folder):
            card, arrays = read_json(bundle.folder / _CARD), read_weights(bundle.folder / _ARRAYS)
            known = cls(list(map(str, card["features"])), Summary(**arrays), UnfamiliarSettings(**card["settings"]))
            require_answer(known.summary.distances([np.ones((1, len(known.features)))])[None], 1)
        return known

    def judge(self, samples: pd.DataFrame, answers: Answers) -> Answers:
        """Return the answers with each case's `unfamiliarity`, and with those flagged or withheld that lie too far."""
        by_case = _by_case(samples, self.features)
        return self._judged(answers, pd.Series(self.summary.distances(list(by_case.values())), list(by_case), float))

    def coordinates(self, samples: pd.DataFrame) -> pd.DataFrame:
        """Return each case's place along the summary's components, by `case_id`. Monitoring follows their drift."""
        by_case, count = _by_case(samples, self.features), len(self.summary.axes)
        places = np.reshape([self.summary.coordinates(rows) for rows in by_case.values()], (len(by_case), count))
        columns = [f"{COMPONENT}{number + 1}" for number in range(count)]
        return pd.DataFrame(places.astype(float).round(4), pd.Index(list(by_case), str, name="case_id"), columns)

    def moved_features(self, move: Floats) -> pd.Series:
        """Return by its name how far a move in the `coordinates` takes each feature."""
        return pd.Series(self.summary.moved(move), [name.removeprefix(PREFIX) for name in self.features])

    def _judged(self, answers: Answers, distances: pd.Series) -> Answers:
        distances = distances.reindex(answers.values.index).round(2)
        limit = self.settings.withhold_from or np.inf
        withheld = {
            case: f"its input is unlike any that the model was trained on (unfamiliarity {distance:g}, where "
            f"{limit:g} is the limit). Check that it was prepared as the training cases were."
            for case, distance in distances[distances > limit].items()
        }
        unusual = distances.index[(distances > self.settings.flag_from) & (distances <= limit)]
        flagged = answers.flagged(dict.fromkeys(unusual, UNUSUAL))
        # A task's own reason says more than a distance does.
        withheld |= answers.withheld
        return replace(flagged, values=flagged.values.assign(**{UNFAMILIARITY: distances}), withheld=withheld)


def coordinates_of(task: Task[Any, Any], bundle: Bundle, inputs: Inputs[Any]) -> pd.DataFrame | None:
    """Return the cases' coordinates in a bundle's summary of its input, or None without a summary or a usable case."""
    known = KnownInput.read(bundle)
    return known.coordinates(task.samples(inputs)) if known and inputs.by_case else None


def _by_case(samples: pd.DataFrame, features: list[str]) -> dict[str, Floats]:
    """Return the rows of each case that has any of these features."""
    samples = samples.reindex(columns=features).dropna(how="all")
    values = samples.to_numpy()
    return {str(case): values[rows] for case, rows in samples.groupby(level=0).indices.items()}
