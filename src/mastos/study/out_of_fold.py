"""A model's out-of-fold figures, which follow its training, for `dvc exp show` and `dvc metrics`.

They are no part of the train stage's fingerprint, so that a change to the statistics trains nothing again.
"""

from typing import Any

from mastos.cohort.tables import read_stored
from mastos.core.bundle import open_bundle
from mastos.core.errors import InputError
from mastos.core.files import write_json
from mastos.stats.intervals import Estimate, defined
from mastos.study.pipeline import OUT_OF_FOLD
from mastos.study.store import UNANSWERED
from mastos.study.study import Endpoint
from mastos.validation.out_of_fold import Headline, OutOfFold, measure_name, out_of_fold
from mastos.validation.predictions import read_predictions

FORMAT_VERSION = 1


def write_figures(endpoint: Endpoint) -> None:
    """Write and print the out-of-fold figures of the model that has just been trained."""
    figures = figures_of(endpoint)
    name = figures.measure.lower()

    def rounded(own: Headline, **more: float) -> dict[str, Any]:
        values = {name: own.estimate.value, **more}
        known = {key: round(value, 4) for key, value in values.items() if defined(value) is not None}
        return known | {"patients": own.patients}

    pooled, sites = figures.pooled.estimate, {site: rounded(own) for site, own in figures.sites.items()}
    stored = rounded(figures.pooled, low=pooled.low, high=pooled.high) | {"unanswered": figures.unanswered}
    stored |= {"sites": sites, "model": open_bundle(endpoint.output("model")).id}
    # DVC would make a column of a bare number, but passes over a list.
    write_json(endpoint.output(OUT_OF_FOLD), {"format_version": [FORMAT_VERSION], "out_of_fold": stored})
    said = "cannot be computed" if defined(pooled.value) is None else f"{pooled.value:.3f}"
    said += "" if defined(pooled.low) is None else f" ({pooled.low:.3f} to {pooled.high:.3f})"
    print(f"{endpoint.name}: out-of-fold {figures.measure} {said}, {figures.pooled.patients} patients.")


def figures_of(endpoint: Endpoint) -> OutOfFold:
    """Return the out-of-fold figures of the endpoint's model. They are empty if its table cannot be judged."""
    path = endpoint.output("internal.csv")
    try:
        return out_of_fold(read_predictions(path))
    except InputError as error:
        # As when no development case has a reader's score. That must not cost the model.
        print(f"{endpoint.name}: there is no out-of-fold figure. {error}")
        unanswered = int(read_stored(path)["status"].isin(UNANSWERED).sum())
        return OutOfFold(measure_name(endpoint.task.classifies), Headline(Estimate(), 0), {}, unanswered)
