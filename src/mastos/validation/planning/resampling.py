"""New cohorts from a model's out-of-fold predictions."""

from dataclasses import dataclass

import numpy as np

from mastos.core.arrays import Array, Floats, Ints
from mastos.core.errors import bad_input
from mastos.stats.ranks import codes
from mastos.validation.classification import macro_auroc, rarest_sides
from mastos.validation.out_of_fold import headline
from mastos.validation.planning.cases import Cases, Random, in_percent
from mastos.validation.predictions import CALLS, SETS, Predictions
from mastos.validation.results import FEWEST_TO_FAIL

FEWEST_TO_RESAMPLE = 30


def shortfall(table: Predictions) -> str:
    """Return in words how a table is too small to stand for a population, or nothing if it is not."""
    rows = table.scored.rated
    if rows.patients < FEWEST_TO_RESAMPLE:
        return f"{rows.patients} with an answer and a truth"
    sides = dict(zip(rows.names, rarest_sides(rows), strict=True)) if rows.classifies else {}
    return ", ".join(f"{count} on one side of {name}" for name, count in sides.items() if count < FEWEST_TO_FAIL)


def cases_of(table: Predictions, covariates: tuple[str, ...] = ()) -> Cases:
    """Return a table's cases, with its calls, its prediction sets and these covariates."""
    columns: dict[str, Array] = {
        name: table.frame[name].to_numpy(str) for name in (CALLS, SETS, *covariates) if name in table.frame
    }
    return Cases(table.patient, table.predicted, table.truth, columns)


def patient_classes(table: Predictions) -> Ints:
    """Return the class of each patient's first case."""
    return table.truth[np.unique(table.patient, return_index=True)[1]].argmax(axis=1)


@dataclass(frozen=True)
class Resampled:
    """Patients who are drawn with replacement from a table, each with all of their cases."""

    names: tuple[str, ...]
    cases: Cases
    """The table's cases, in the order of their patients."""
    weights: Floats
    """The chance of drawing each patient."""
    sentences: tuple[str, ...]

    @classmethod
    def of(cls, table: Predictions, covariates: tuple[str, ...], shares: dict[str, float] | None) -> "Resampled":
        """Return the table as a source of cases. With `shares`, in the table's order, the classes come that often."""
        if found := shortfall(table):
            expected = f"{FEWEST_TO_RESAMPLE} out-of-fold patients to resample, with {FEWEST_TO_FAIL} of any class"
            remedy = f"State the figure that you expect instead, with {'--auroc' if table.classifies else '--icc'}."
            raise bad_input(expected, found, remedy, table.path)
        rows = table.rated.take(np.argsort(table.rated.patient, kind="stable"))
        weights, said = np.ones(rows.patients), _origin(rows)
        if rows.classifies:
            classes = patient_classes(rows)
            own = np.bincount(classes, minlength=len(rows.names)) / rows.patients
            wanted = own if shares is None else np.array(list(shares.values()))
            weights = wanted[classes] / own[classes]
            said.append(f"The classes' shares are, at every site: {in_percent(wanted, rows.names)}.")
            if shares is not None:
                said.append(
                    f"The probabilities are not recalibrated for that. Out-of-fold the shares are {in_percent(own)}."
                )
            if not rows.states_calls:
                said.append("The table has no calls, so the most probable class is judged.")
        else:
            said.append(f"Each case has the ratings that it has out-of-fold, by the readers {', '.join(rows.names)}.")
            if unrated := len(table) - len(rows):
                said.append(f"Every case will be rated, so the {unrated} without a rating are not drawn.")
        said.append(f"Cases go without an answer as often as out-of-fold, which is {rows.failed.mean():.1%}.")
        return cls(rows.names, cases_of(rows, covariates), weights / weights.sum(), tuple(said))

    def draw(self, random: Random, site: Ints) -> Cases:
        """Return the cases of resampled patients. One who is drawn twice counts as two patients."""
        drawn, counts = random.choice(len(self.weights), len(site), p=self.weights), np.bincount(self.cases.patient)
        patient = np.repeat(np.arange(len(site)), counts[drawn])
        place_in_patient = np.arange(len(patient)) - np.searchsorted(patient, patient)
        rows = (counts.cumsum() - counts)[drawn][patient] + place_in_patient
        columns = {name: cells[rows] for name, cells in self.cases.columns.items()}
        return Cases(patient, self.cases.predicted[rows], self.cases.truth[rows], columns)

    def assumptions(self) -> list[str]:
        """Return what the cases take for granted, as sentences."""
        return list(self.sentences)


def _origin(rows: Predictions) -> list[str]:
    """Return where the patients come from, and why the plan is likely to be too small."""
    figure, option = headline(rows).estimate, "--auroc" if rows.classifies else "--icc and --against mean"
    measure = "AUROC" if rows.classifies else "ICC against the readers' mean"
    sites = "Every site gets the same mix of patients, so the model does equally well at each."
    if rows.classifies and len(rows.scored.groups("site")) > 1:
        within = macro_auroc(rows.scored, list(range(len(rows.names))), codes(rows.scored.column("site"))).value
        sites += f" Within the development sites its AUROC is {within:.3f}." if np.isfinite(within) else ""
    return [
        f"Patients are drawn with replacement from {rows.patients:,} out-of-fold patients, each with all their cases.",
        f"Their {measure} of {figure.value:.3f} is taken as exact, though its 95% interval is {figure.low:.3f} to "
        f"{figure.high:.3f}.",
        "Out-of-fold figures are optimistic for another hospital, so this plan is likely to be too small. "
        f"Plan again with a lower {option}.",
        sites,
    ]
