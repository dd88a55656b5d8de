"""What a stage's fingerprint follows, and what it leaves out."""

import subprocess
import sys
import textwrap

import pytest

from mastos.study import code
from mastos.study.pipeline import stages_of
from mastos.study.study import read_study
from tests.support.source import copy_source, edit_every_comment, replace_in
from tests.support.studies import TASKS


@pytest.fixture(scope="module")
def stages(request):
    study = read_study(request.config.rootpath)
    return {f"{task}:{name}": stage for task in TASKS for name, stage in stages_of(study, task).items()}


@pytest.fixture(scope="module")
def before(stages):
    return {name: stage.fingerprint({}) for name, stage in stages.items()}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return copy_source(tmp_path_factory.mktemp("source"))[0]


@pytest.fixture
def changed_in(stages, before, monkeypatch):
    """Return the stages whose fingerprint is another with the source in this folder."""

    def changed(package):
        monkeypatch.setattr(code, "source_of", lambda _: package / "__init__.py")
        return {name for name, stage in stages.items() if stage.fingerprint({}) != before[name]}

    return changed


def of(tasks, *names):
    return {f"{task}:{name}" for task in tasks.split() for name in names}


def test_a_comment_in_every_module_and_template_reruns_only_what_draws(tmp_path, changed_in):
    package, _ = copy_source(tmp_path)
    assert changed_in(package) == set()
    edit_every_comment(package)
    assert changed_in(package) == of(" ".join(TASKS), "gate") | of("slide_subtype ki67", "explain")


MAMMO = "mammo_subtype mammo_grade"


@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [
        ("registry/promotion.py", '"refused"', '"declined"', set()),
        ("report/wording.py", "supports this model.", "backs it.", of(" ".join(TASKS), "gate")),
        ("mammography/lesions/features.py", "return ", "return None or ", of(MAMMO, "features")),
        ("pathology/subtype/mil/training.py", "1e-3", "2e-3", of("slide_subtype", "train", "cross_site")),
        ("pathology/ki67/single_pass/training.py", "seed)", "seed + 1)", of("ki67", "train")),
        ("study/training.py", "1e-9", "1e-8", of(" ".join(TASKS), "train")),
    ],
)
def test_a_change_of_code_reaches_the_stages_that_run_it(source, changed_in, file, old, new, expected):
    original = (source / file).read_text()
    replace_in(source / file, old, new)
    try:
        found = changed_in(source)
    finally:
        (source / file).write_text(original)
    # Any stage that shows the report's words may run again.
    assert {name for name in found if not name.endswith("explain")} == expected


def test_libraries_count_where_they_are_used(before):
    assert {"pyradiomics-bhklab", "simpleitk"} <= set(before["mammo_subtype:features"]["libraries"])
    assert "scikit-learn" in before["mammo_subtype:train"]["libraries"]
    assert "torch" in before["slide_subtype:train"]["libraries"]
    assert not {"openslide-bin", "wsidicom"} & set(before["slide_subtype:train"]["libraries"])
    assert not {"timm", "pydicom", "pyradiomics-bhklab"} & set(before["mammo_subtype:train"]["libraries"])
    assert {name.partition(":")[2] for name, own in before.items() if "matplotlib" in own["libraries"]} == {
        "gate",
        "explain",
    }


PLUG_IN = {
    "__init__.py": "from .steps import scale as renamed",
    "steps.py": """
        import numpy
        LIMIT = 3
        TABLE = {}
        TABLE["key"] = 4
        def scale(x):
            return min(x, LIMIT)
        def unused():
            return 5
        class Base:
            first: int = 6
            def method(self):
                return numpy.float32(7)
        def lazy():
            return 8
        """,
    "main.py": """
        import sample.steps
        from . import renamed
        class Own(sample.steps.Base):
            def run(self):
                from sample import steps as other
                return [renamed(x) for x in (other.lazy(), f"{sample.steps.TABLE}")]
        """,
}


@pytest.mark.parametrize(("number", "counts"), [(3, True), (4, True), (5, False), (6, True), (7, True), (8, True)])
def test_names_are_followed_however_they_are_imported(tmp_path, monkeypatch, number, counts):
    for name, text in PLUG_IN.items():
        (tmp_path / name).write_text(textwrap.dedent(text))
    monkeypatch.setattr(code, "source_of", lambda _: tmp_path / "__init__.py")
    first = code.code_of(["sample.main.Own"])
    replace_in(
        tmp_path / "steps.py", f"{number}\n" if number != 7 else "(7)", f"{number}0\n" if number != 7 else "(70)"
    )
    assert (code.code_of(["sample.main.Own"]) != first, list(first.libraries)) == (counts, ["numpy"])


TASK_MODULE = """
    import dateutil.parser
    import sample.steps
    STEPS = {}
    def register(function):
        STEPS[function.__name__] = function
    @register
    def step():
        return 11
    class Base:
        def helper(self):
            return 12
        def extract(self):
            return 13
    class Task(Base):
        K = 14
        def __init__(self):
            self.value = dateutil.parser.parse(15)
        @staticmethod
        def slope():
            return 16
        def fit(self):
            return Task.slope(), super().helper(), STEPS
    """


@pytest.mark.parametrize("number", [5, 11, 12, 13, 14, 15, 16])
def test_all_of_a_plug_ins_modules_count_for_a_stage(tmp_path, monkeypatch, number):
    for name, text in (PLUG_IN | {"task.py": TASK_MODULE}).items():
        (tmp_path / name).write_text(textwrap.dedent(text))
    monkeypatch.setattr(code, "source_of", lambda _: tmp_path / "__init__.py")
    task = type("Task", (), {"__module__": "sample.task"})
    first = code.code_of([], task, extracts=False)
    replace_in(tmp_path / ("steps.py" if number == 5 else "task.py"), str(number), f"{number}0")
    assert code.code_of([], task, extracts=False) != first
    assert list(first.libraries) == ["numpy", "python-dateutil"]


@pytest.mark.parametrize(
    ("statement", "heavy"),
    [
        ("import mastos", "numpy pandas pydantic typer"),
        ("import mastos.cli.main", "numpy pandas pydantic mlflow"),
        ("import mastos.study.running as r; r.read = mastos.study.study.read_study()", "scipy torch sklearn h5py"),
    ],
)
def test_what_runs_every_time_imports_nothing_slow(statement, heavy, request):
    command = [sys.executable, "-c", f"import sys, mastos; {statement}; print(*sys.modules)"]
    loaded = subprocess.check_output(command, text=True, cwd=request.config.rootpath)
    assert not set(heavy.split()) & set(loaded.split())
