"""A model that is ready to predict: what `mastos.load_model` returns, and what the command and serving use."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import pandas as pd

from mastos.cohort.tables import TRAINED_ON, File
from mastos.core.bundle import Bundle
from mastos.core.compute import scratch_folder
from mastos.core.covariates import Covariate
from mastos.core.errors import UnloadableModelError, bad_input
from mastos.core.files import refuse_overwriting
from mastos.study.command_looks import record_predict
from mastos.study.covariates import input_example
from mastos.study.familiarity import coordinates_of
from mastos.study.predicting import answer, screened
from mastos.study.predictions import predictions_table, with_model
from mastos.study.run_record import COORDINATES, PREDICTIONS, ROWS, drop_stale, results_folder, write_results
from mastos.study.store import CaseStore, Inputs
from mastos.study.task import find_task
from mastos.study.trained_on import trained_on
from mastos.study.user_cases import Given, case_rows, paths_in, table_of


class Predictor:
    """A trained model with its preprocessing, its calibration and its decision rule.

    Attributes:
        bundle: Its folder, its ID, and in `bundle.card` its question, classes, settings and provenance.
        evidence: The kind of evidence that it was promoted on, or `unknown` if it did not come from the registry.
    """

    def __init__(self, bundle: Bundle, evidence: str = "") -> None:
        self.bundle, self.evidence = bundle, evidence or "unknown"
        self.task = find_task(bundle.card.task)
        self.model = self.task.load(bundle)

    def __repr__(self) -> str:
        card = self.bundle.card
        warning = ", trained on synthetic data" if card.provenance.synthetic else ""
        return f"<Mastos model {self.bundle.id} for {card.name}: {card.question.title}{warning}>"

    def predict(
        self, inputs: Given, *, out: File | None = None, overwrite: bool = False, **options: Any
    ) -> pd.DataFrame:
        """Predict cases. If any is held out by a study around it, that is recorded there as a look.

        Args:
            inputs: An image, a list of images, or a case table as a file or a DataFrame.
            out: A folder for predictions.csv and the pictures, as `mastos predict` writes it and `mastos view` opens.
            overwrite: Whether to replace other results in `out`.
            **options: Those of `mastos predict`, such as `mpp=0.25`, `region=["a.geojson"]` or `box=[(x, y, w, h)]`.
                Beside images, a model with covariates takes them as `covariates={"age": [63, 48]}`.
                A Ki67 model takes `sampling_margin=1`, to count only until the score is known within one point.

        Returns:
            The predictions table, with a row for each case. One without an answer has the `status` failed or
            withheld, and a `reason`.

        Raises:
            InputError: If the table or an option is faulty.

        Example:
            >>> model.predict(["a.svs", "b.svs"])[["case_id", "predicted", "status"]]
        """
        named, (own, options) = paths_in(inputs), self._with_options(options)
        rows = own.rows_of(inputs if isinstance(inputs, pd.DataFrame) else named, **options)
        return own.predict_rows(rows, named) if out is None else own.predict_into(Path(out), rows, named, overwrite)

    def attention(self, inputs: Given, **options: Any) -> pd.DataFrame:
        """Return a row for each tile: its case, image and place in level-0 pixels, and `attention_<class>`.

        A case's attention sums to 1 for each class. The arguments are those of `predict`.
        """
        return self._inspect("attention", inputs, options)

    def embeddings(self, inputs: Given, **options: Any) -> pd.DataFrame:
        """Return the numbers that the classifier sees of each case, indexed by `case_id`.

        For slides, they are the pooled vectors of the ensemble's networks, side by side. For mammograms, they are the
        lesion's features. The arguments are those of `predict`.
        """
        return self._inspect("embeddings", inputs, options)

    def cells(self, inputs: Given, **options: Any) -> pd.DataFrame:
        """Return a row for each counted cell: its case, image, place in pixels and µm, class and confidence.

        The arguments are those of `predict`.
        """
        return self._inspect("cells", inputs, options)

    def rows_of(self, given: pd.DataFrame | list[Path], **options: Any) -> pd.DataFrame:
        """Return the checked rows that `predict_rows` takes."""
        return self._checked(given, options, self.bundle.card.covariates)

    def input_example(self) -> pd.DataFrame:
        """Return a synthetic row with every column that the model reads, its covariates included."""
        return self.model.input_example().assign(**input_example(self.bundle.card))

    def predict_rows(self, rows: pd.DataFrame, near: list[Path] | None) -> pd.DataFrame:
        """Return the predictions for checked rows, and record a look in the studies `near`, unless that is None."""
        return self._results(rows, near)[0]

    def predict_into(self, out: Path, rows: pd.DataFrame, named: list[Path], overwrite: bool) -> pd.DataFrame:
        """Return the predictions for checked rows, and write them with their pictures. `named` are the input files."""
        for name in (PREDICTIONS, ROWS, COORDINATES):
            refuse_overwriting(out / name, *named)
        with results_folder(out, self.bundle, rows, overwrite) as pictures:
            predictions, coordinates = self._results(rows, [*named, out], pictures)
            write_results(out, self.bundle, rows, predictions, coordinates)
        return predictions

    def _results(
        self, rows: pd.DataFrame, near: list[Path] | None, pictures: Path | None = None
    ) -> tuple[pd.DataFrame, pd.DataFrame | None]:
        """Return the predictions and, for a folder of results, the coordinates that `mastos monitor` will need."""
        sources, coordinates = self.task.source_hashes(rows), None
        with self._extracted(rows, sources, near, pictures) as (store, inputs):
            answers = answer(self.task, self.bundle, self.model, inputs)
            table = predictions_table(self.task, self.bundle.card, inputs, answers)
            if pictures:
                coordinates = coordinates_of(self.task, self.bundle, inputs)
                drawn = list(answers.draw(pictures, table)) if answers.draw else []
                stored = store.finish(inputs) if self.model.extractor.ready(rows[:0]) is None else []
                drop_stale(store.folder, [*stored, *drawn])
                drop_stale(pictures, [*stored, *drawn] if store.folder == pictures else drawn)
        table[TRAINED_ON] = table["case_id"].map(trained_on(self.bundle, rows, sources))
        return with_model(table, self.bundle).assign(model_evidence=self.evidence), coordinates

    def _with_options(self, options: dict[str, Any]) -> tuple[Self, dict[str, Any]]:
        """Return the predictor under the options that are its model's, and the others."""
        own = {name: options[name] for name in self.task.model_options if options.get(name) is not None}
        other = copy.copy(self)
        other.model = self.model.with_options(own) if own else self.model
        return other, {name: value for name, value in options.items() if name not in own}

    def _checked(
        self, given: pd.DataFrame | list[Path], options: dict[str, Any], needed: Sequence[Covariate]
    ) -> pd.DataFrame:
        table = table_of(given, self.task.options, options, self.model.lacks_scale, self.bundle.card.covariates)
        return case_rows(self.task, self.bundle.card, self.model, table, needed)

    @contextmanager
    def _extracted(
        self, rows: pd.DataFrame, sources: list[str], near: list[Path] | None, pictures: Path | None = None
    ) -> Iterator[tuple[CaseStore[Any], Inputs[Any]]]:
        """Results are kept among any pictures, so that a second run does not make them again."""
        if near is not None:
            record_predict(self.bundle, rows, sources, [*near, self.bundle.folder])
        with scratch_folder() as scratch:
            folder = pictures / self.task.results_store if pictures else scratch
            store = CaseStore(folder, self.model.extractor, named=folder == pictures)
            try:
                inputs = store.fill(rows)
            except UnloadableModelError as error:
                raise error.cause from None
            yield store, screened(self.model, inputs)

    def _inspect(self, what: str, given: Given, options: dict[str, Any]) -> pd.DataFrame:
        if (inspector := self.model.inspectors().get(what)) is None:
            found = f"one that has {' and '.join(self.model.inspectors()) or 'only predictions'}"
            raise bad_input(f"a model that has {what}", found, "Load another.")
        named, (own, options) = paths_in(given), self._with_options(options)
        # Attention and embeddings are the image's alone.
        rows = self._checked(given if isinstance(given, pd.DataFrame) else named, options, needed=())
        with own._extracted(rows, self.task.source_hashes(rows), named) as (_, inputs):
            if failed := [entry for entry in inputs.entries if entry.reason]:
                found = f"{len(failed)} that cannot, such as case {failed[0].row['case_id']!r} ({failed[0].reason})"
                raise bad_input("images that can be used", found, "Leave those out.")
            return inspector(inputs)
