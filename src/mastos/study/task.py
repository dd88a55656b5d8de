"""What the engine asks of a task and of its model. A plug-in subclasses both."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import pandas as pd
from pydantic import ValidationError

from mastos.cohort.feature_table import feature_columns
from mastos.cohort.files import locate
from mastos.cohort.settings import GRADES, SUBTYPES, ClassifiedCohortSettings
from mastos.cohort.tables import Table, as_floats
from mastos.core import plugins
from mastos.core.arrays import Floats, Ints
from mastos.core.bundle import Bundle, Card, Question
from mastos.core.curves import Curve
from mastos.core.errors import MachineError, Problem, bad_input, raise_all
from mastos.core.methods import Methods
from mastos.study.store import OK, Entry, Extractor, Inputs, Row
from mastos.study.workspace import Params, Workspace

DEFAULTS = Path(__file__).with_name("defaults")

Result = TypeVar("Result")
Columns = dict[tuple[str, ...], str]
"""Columns of a case table, each by itself or several that belong together, with what to write in them."""


@dataclass(frozen=True)
class Answers:
    """What a model says of the cases that it could answer."""

    values: pd.DataFrame
    """Indexed by `case_id`: a classifier's `p_<class>` or a scorer's `score`, and any columns in `Task.writes`."""
    refusals: Mapping[str, str] = field(default_factory=dict)
    """The reason of each case that has a usable image, but fails all the same."""
    draw: Callable[[Path, pd.DataFrame], Iterable[str]] | None = None
    """Given a folder and the finished predictions table, it draws the evidence there and returns the files' names."""
    withheld: Mapping[str, str] = field(default_factory=dict)
    """The reason of each case whose answer could not be trusted. Of its `values`, only `Task.describes` is kept."""

    @property
    def answered(self) -> pd.Index:
        """The cases whose values stand."""
        return self.values.index.difference([*self.refusals, *self.withheld], sort=False)

    def flagged(self, flags: Mapping[str, str]) -> Self:
        """Return the answers with these flags added to their cases' own."""
        own = self.values.get("flags", pd.Series(dtype=str)).dropna()
        joined = ["; ".join(filter(None, [own.get(case), flags.get(case)])) for case in self.values.index]
        return replace(self, values=self.values.assign(flags=pd.Series(joined, self.values.index, dtype=str)))

    @classmethod
    def of_classes(cls, probabilities: object, cases: Iterable[str], classes: Iterable[str]) -> Self:
        """Return a classifier's answers, from an array with a row for each case and a column for each class."""
        index, columns = pd.Index(list(cases), dtype=str), [f"p_{name}" for name in classes]
        return cls(pd.DataFrame(probabilities if len(index) else None, index, columns, dtype=float))


@dataclass(frozen=True)
class Fitted:
    """A model that was just trained."""

    description: str
    write_files: Callable[[Path], None]
    """It writes into the bundle's folder all that `Task.load` needs. No pickle, and nothing of any patient."""
    out_of_fold: Answers
    """For each development case, from a fit that did not see its fold, on the scale of the model that ships."""
    preprocessing: dict[str, Any] = field(default_factory=dict)
    """It goes into the bundle's card, for `Task.load` to prepare new cases alike."""
    history: dict[str, Any] = field(default_factory=dict)
    """Aggregates about the training, for analysis.json and the task's section of the report."""
    curves: Sequence[Curve] = ()
    """The learning curves, for MLflow, `dvc plots` and the report."""
    inputs: Inputs[Any] | None = None
    """What the out-of-fold answers rest on, for a task whose models extract for themselves."""


class CrossSite(NamedTuple):
    """How the cross-site study trains on some cases and predicts others."""

    cases: pd.DataFrame
    """One row for each usable case, with its `site`, `label` and `group`."""
    fit_predict: Callable[[tuple[Ints, Ints]], Floats]
    """From the positions of the cases to train on and to predict, to the latter's probabilities."""
    trains_networks: bool = False


class Option(NamedTuple):
    """An argument of `predict` that fills columns of the case table."""

    columns: tuple[str, ...]
    per_image: bool = False


@dataclass(frozen=True)
class Holding:
    """Something that a model's own files hold of its training data."""

    what: str
    """A plain sentence, for a data-protection officer."""
    of_single_patients: bool
    """Whether the values of single training patients can be read from it."""


class Model(ABC, Generic[Result]):
    """A loaded bundle. Validation, `mastos predict`, the Python API and serving all predict through it."""

    extractor: Extractor[Result]
    """It prepares images as they were prepared for training."""

    @abstractmethod
    def predict(self, inputs: Inputs[Result]) -> Answers:
        """Return the answers for the cases in `inputs.by_case`, of which there may be none."""

    def with_options(self, options: Mapping[str, Any]) -> Self:
        """Return the model for one call of `predict`, given some of its task's `model_options`."""
        raise NotImplementedError

    def read_inputs(self, table: Table, problems: list[Problem]) -> pd.DataFrame:
        """Return the columns that the model reads from a user's table, parsed, and add their faults to `problems`."""
        return read_files(table, problems)

    def input_example(self) -> pd.DataFrame:
        """Return a synthetic row with the columns that `read_inputs` takes, under the types that a server expects."""
        return pd.DataFrame([{"case_id": "synthetic"} | dict.fromkeys(self.extractor.columns, "synthetic")])

    def input_guide(self) -> Columns:
        """Return the columns that `read_inputs` takes, explained for a hospital that has only the model's kit."""
        names = self.input_example().columns.drop("case_id", errors="ignore")
        return {(name,): "The image." if name == "file" else "Ask the model's makers." for name in names}

    def lacks_scale(self, file: str) -> bool:
        """Return whether the file needs to be told its scale."""
        return False

    def objection_to(self, entry: Entry) -> str:
        """Return why the model was not made for this stored result, or an empty string."""
        return ""

    def objection_to_cohort(self, rows: pd.DataFrame) -> tuple[str, str] | None:
        """Return what was expected and what was found, if a study's rows are of a kind that the model cannot read."""
        return None

    def inspectors(self) -> Mapping[str, Callable[[Inputs[Result]], pd.DataFrame]]:
        """Return the functions that give its `attention`, `embeddings` or `cells`, as far as it has them."""
        return {}

    def contents(self) -> list[Holding]:
        """Return what its own files hold of the training data. A model that does not say may hold anything."""
        return [Holding("The model does not say what its files hold, so they may hold patients' values.", True)]


def read_files(table: Table, problems: list[Problem]) -> pd.DataFrame:
    """Return the table's column `file` as absolute paths, and add its empty cells to `problems`."""
    raise_all(table.missing_columns(["file"], "Name each row's image there."))
    files = locate(table, "file")
    problems += table.problems(files[files == ""], "file", "a path", "Fill it in, or give the row an `exclude_reason`.")
    return files.to_frame("file")


class Task(ABC, Generic[Params, Result]):
    """One kind of model on one kind of image, found by its name in the entry-point group `mastos.tasks`.

    A classifier of one file a row needs `params_type`, `source`, `extractor`, `fit` and `load`. The rest has defaults.
    Its module is imported by every command, so it should import slow libraries inside its methods.
    """

    params_type: type[Params]
    """Its section of params.yaml."""
    source: ClassVar[str]
    """What its models look at, in words."""

    # The case table and the predictions table.
    classifies: ClassVar[bool] = True
    graded: ClassVar[bool] = False
    """Whether classes such as `2` and `III` are histological grades. `grade_2` and `G3` are so in any task."""
    path_columns: ClassVar[tuple[str, ...]] = ("file",)
    input_columns: ClassVar[tuple[str, ...]] = ()
    """Its further columns of the case table, which are no covariates."""
    options: ClassVar[Mapping[str, Option]] = {}
    model_options: ClassVar[tuple[str, ...]] = ()
    """The arguments of `predict` that go to `Model.with_options`, and not into the table."""
    writes: ClassVar[tuple[str, ...]] = ()
    """Its own columns of the predictions table."""
    describes: ClassVar[tuple[str, ...]] = ()
    """Those among them that describe the input, and so stay where the answer is withheld."""
    numbers: ClassVar[tuple[str, ...]] = ("score",)
    """Those among them that are the model's numbers, and those that a server gives beside them."""
    served: ClassVar[tuple[str, ...]] = ()
    cutoffs: ClassVar[tuple[float, ...]] = ()
    """The scores at which a decision changes. A scorer's answer says which of them its error spans."""
    marker: ClassVar[str] = ""
    """The column of a receptor table that its score stands for, such as `ki67`."""
    tolerance: ClassVar[float] = 2e-4
    """How far its predictions may differ on another processor."""

    # The keys of its section, by what they decide.
    feature_params: ClassVar[tuple[str, ...]] = ()
    """Those that decide the features, which all endpoints share."""
    table_params: ClassVar[tuple[str, ...]] = ()
    """Those that decide what is read as a case."""
    question_params: ClassVar[tuple[str, ...]] = ()
    """Those that say what the case table's truth means, which all endpoints share too."""
    alternative_params: ClassVar[tuple[str, ...]] = ()
    """Those that `idle_params` may set aside."""

    # Its stages and their folders.
    preparation: ClassVar[str | None] = None
    """The name of a stage before `features` that runs `prepare`, and of the folder that it keeps."""
    store: ClassVar[str] = "results"
    """The folder of its case stores."""
    results_store: ClassVar[str] = ""
    """Where `mastos predict` keeps a case store, within overlays/."""
    kept_by_training: ClassVar[tuple[str, ...]] = ()
    """Folders that `fit` keeps from one run to the next."""
    evidence: ClassVar[str | None] = None
    """The folder into which `train` and `predict` draw their answers."""
    models_extract: ClassVar[bool] = False
    """Whether each model extracts for itself. Its case stores are then in `evidence`."""
    explanations: ClassVar[str | None] = None
    """The folder that `explain` keeps."""

    # What a new study starts with.
    params_file: ClassVar[Path | None] = None
    """Its section, with comments. By default the section is made from `params_type`."""
    policy: ClassVar[Path] = DEFAULTS / "classifier.yaml"
    expectations: ClassVar[tuple[Path, ...]] = (DEFAULTS / "cases.json",)
    demo_params: ClassVar[Mapping[str, Any]] = {}
    untrained: ClassVar[tuple[str, ...]] = ()
    """The names of models that need no training, which `write_untrained` makes."""

    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    def extractor(self, workspace: Workspace[Params], cohort: str) -> Extractor[Result]:
        """Return what makes the features of a study's cohort."""

    @abstractmethod
    def fit(self, workspace: Workspace[Params], inputs: Inputs[Result]) -> Fitted:
        """Train on the development cohort. `inputs.cases` has each case's `label` and `fold`, and no covariate."""

    @abstractmethod
    def load(self, bundle: Bundle) -> Model[Result]:
        """Return the model in a bundle, which an earlier release may have written."""

    def read_inputs(self, workspace: Workspace[Params], table: Table, problems: list[Problem]) -> pd.DataFrame:
        """Return the task's own columns of a study's table, parsed, and add their faults to `problems`."""
        return read_files(table, problems)

    def suites(self, params: Params) -> list[str]:
        """Return the names of the Great Expectations suites that its case table must meet."""
        return [path.name for path in self.expectations]

    def expand_rows(self, rows: pd.DataFrame, table: Path, may_add_cases: bool) -> pd.DataFrame:
        """Return the rows with one for each image that they stand for, indexed by the row that each came from."""
        return rows

    def check_rows(self, workspace: Workspace[Params], table: Table, rows: pd.DataFrame, external: pd.Series) -> None:
        """Raise an `InputError` if the cohort as a whole cannot be trained on."""

    def check_hashes(self, table: Table, rows: pd.DataFrame) -> None:
        """Raise an `InputError` for faults that show only once the files are hashed."""

    def source_hashes(self, rows: pd.DataFrame) -> list[str]:
        """Return for each row any further hashes of its tissue, such as that of a bag's slide, joined by spaces."""
        return [""] * len(rows)

    def question(self, params: Params, rules: tuple[str, ...]) -> Question:
        """Return what a model of these settings answers, given the rules that its labels were made by."""
        label, classes = params.label_column, params.classes
        asked = f"{', '.join(classes[:-1])} or {classes[-1]}"
        named = {frozenset(SUBTYPES): "Molecular subtype", frozenset(GRADES): "Histological grade 2 or 3"}
        asked = named.get(frozenset(classes)) or (asked if label == "label" else f"Whether {label} is {asked}")
        return Question(title=params.title or f"{asked}, from {self.source_of(params)}", label=label, rules=rules)

    def source_of(self, params: Params) -> str:
        """Return what a model of these settings looks at, in words."""
        return self.source

    def idle_params(self, params: Params) -> dict[str, Any]:
        """Return the settings that the chosen model does not use, as pydantic's `exclude` takes them."""
        return {}

    def feature_settings(self, params: Params) -> dict[str, Any]:
        """Return the settings that decide the features. Without `feature_params`, any of the task's own may."""
        own = self.params_type.model_fields.keys() - ClassifiedCohortSettings.model_fields.keys()
        return params.model_dump(mode="json", include=set(self.feature_params) or own)

    def networks(self, params: Params) -> tuple[str, ...]:
        """Return the pretrained networks that these settings need. One that is a folder is hashed as an input."""
        return ()

    def model_code(self, params: Params) -> tuple[str, ...]:
        """Return the dotted names of any classes that `fit` and `load` find by name, so that their code is watched."""
        return ()

    def prepare(self, workspaces: list[Workspace[Params]], folder: Path) -> None:
        """Bring the folder of the `preparation` stage up to date, for all endpoints of the task."""
        raise NotImplementedError

    def features_table(self, workspace: Workspace[Params], inputs: Inputs[Result]) -> pd.DataFrame:
        """Return an endpoint's features table."""
        return inputs.table

    def samples(self, inputs: Inputs[Result]) -> pd.DataFrame:
        """Return the numbers by which a case is compared with the training cases, in rows indexed by `case_id`.

        By default, they are the features of each usable image.
        """
        table = inputs.table
        usable = table[(table["status"] == OK) & (table.get("variant", 0) == 0)].set_index("case_id")
        return as_floats(usable[feature_columns(usable)])

    def with_references(self, workspace: Workspace[Params], cohort: str, table: pd.DataFrame) -> pd.DataFrame:
        """Return a cohort's predictions with what they are compared with, such as a baseline's scores."""
        return table

    def explain(self, workspace: Workspace[Params], cohorts: dict[str, Inputs[Result]]) -> dict[str, Any]:
        """Explain the study's predictions, and return aggregates for analysis.json. Overriding it adds the stage."""
        raise NotImplementedError

    def cross_site(self, workspace: Workspace[Params], inputs: Inputs[Result]) -> CrossSite:
        """Return how to train on part of these cases. Overriding it adds the cross-site study."""
        raise NotImplementedError

    def report_section(self, name: str, analysis: dict[str, Any]) -> str:
        """Return the task's part of an endpoint's report, as HTML in which users' text is escaped."""
        return ""

    def training_section(self, name: str, history: dict[str, Any]) -> str:
        """Return that part for a blind experiment, from `Fitted.history` alone, without what `explain` would add."""
        return "" if self.has("explain") else self.report_section(name, history)

    def methods(self, card: Card) -> Methods:
        """Return how the model of this card was made, for `mastos report`. It must go by the card alone."""
        return Methods()

    def galleries(self, workspace: Workspace[Params]) -> dict[str, Path]:
        """Return the pages of pictures that the index links to, by their titles."""
        return {}

    def remarks(self, predictions: pd.DataFrame) -> list[str]:
        """Return what a user of `mastos predict` should be told about these predictions."""
        return []

    def side_of(self, row: Row) -> str:
        """Return the breast that the header of a row's image names, such as `L`, or an empty string."""
        return ""

    def viewer(self) -> Any:
        """Return its subclass of `mastos.view.viewer.Viewer`, or None if `mastos view` cannot show it."""
        return None

    def write_demo(self, folder: Path, seed: int) -> None:
        """Write a synthetic cohort, with its cases.csv."""
        raise bad_input("a task with a demo", self.name, "Leave it out, or write its case table yourself.")

    def write_untrained(self, name: str, folder: Path) -> None:
        """Write the bundle of one of the `untrained` models."""
        raise NotImplementedError

    def has(self, method: str) -> bool:
        """Return whether the task overrides this method, and so has its stage."""
        return getattr(type(self), method) is not getattr(Task, method)


class ScoringTask(Task[Params, Result], ABC):
    """A task that gives each case a `score` in percent, which is judged against the columns `reader_<name>`."""

    classifies = False
    policy = DEFAULTS / "scorer.yaml"
    expectations: ClassVar[tuple[Path, ...]] = (DEFAULTS / "scored_cases.json",)

    def question(self, params: Params, rules: tuple[str, ...]) -> Question:
        return Question(title=params.title or f"A score, from {self.source_of(params)}", label="reader_*", rules=rules)


@cache
def find_task(name: str) -> Task[Any, Any]:
    """Return the installed task of this name."""
    try:
        task = plugins.load(plugins.TASKS, name)(name)
        if not task.source or bool(task.params_type().classes) != task.classifies:
            raise TypeError("a ScoringTask goes with ScoredCohortSettings, and any other with ClassifiedCohortSettings")
    except (AttributeError, TypeError, ValidationError) as error:
        needs = "a subclass of Task with `source`, `extractor`, `fit`, `load`, and a `params_type` that has defaults"
        raise MachineError(f"The task {name!r} must be {needs}: {' '.join(str(error).split())}") from None
    return task


def require_known_version(bundle: Bundle, version: int, newest: int) -> int:
    """Return the version of a bundle's preprocessing. Every earlier one is still run, and a later one is refused."""
    if version > newest:
        raise bad_input(f"preprocessing up to version {newest}", f"version {version}", "Upgrade Mastos.", bundle.folder)
    return version
