import copy
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings
from ruamel.yaml import YAML

from mastos.cli.main import main
from mastos.core.process import disable_telemetry
from mastos.registry import embedded
from tests.support.tables import Harness

disable_telemetry()
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
os.environ["MASTOS_WORKERS"] = "1"
# An MLflow store for each of the suite's trainings would cost minutes. The tests of tracking turn it on.
os.environ["MASTOS_TRACKING"] = "off"
# No test cuts the power, so none needs to wait for the disk.
os.fsync = lambda _: None
for variable in ("MLFLOW_TRACKING_URI", "CI", "GITHUB_ACTIONS", "GITHUB_ACTOR", "MASTOS_LOOK"):
    os.environ.pop(variable, None)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["MASTOS_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def yaml_parsed_once():
    """DVC parses a lock file and params.yaml again for each stage, which would be a quarter of some tests' time."""
    load, parsed = YAML.load, {}

    def load_once(yaml, stream):
        if not isinstance(stream, str) or yaml.typ != ["safe"]:
            return load(yaml, stream)
        if stream not in parsed:
            parsed[stream] = load(yaml, stream)
        return copy.deepcopy(parsed[stream])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(YAML, "load", load_once)
        yield


@pytest.fixture(scope="session", autouse=True)
def registry_migrated_once():
    """MLflow runs all its migrations on a new database, which every test's would repeat."""
    create, made = embedded._create, []

    def copy_the_first(database):
        if made:
            database.parent.mkdir(parents=True, exist_ok=True)
            database.write_bytes(made[0])
        else:
            create(database)
            made.append(database.read_bytes())

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(embedded, "_create", copy_the_first)
        yield


@pytest.fixture(scope="session")
def reference():
    folder = Path(os.environ.get("MASTOS_REFERENCE_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"no reference data in {folder} (MASTOS_REFERENCE_DATA)")
    return folder.resolve()


def pytest_collection_modifyitems(items):
    """Files that run whole studies go first, so that no worker is left with one at the end."""
    items.sort(key=lambda item: not item.path.stem.endswith(("_team", "_pipeline", "_promotion")))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    allowed = os.environ.get("MASTOS_ALLOWED_SKIPS")
    if report.skipped and allowed and not re.search(allowed, report.longrepr[-1]):
        report.outcome, report.longrepr = "failed", f"This run allows no such skip. {report.longrepr[-1]}"
    return report


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture
def mastos(capsys):
    """Run the command in this process."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        outcome = Outcome(stop.value.code, *capsys.readouterr())
        assert "Traceback" not in outcome.err, outcome.err
        return outcome

    return run


@pytest.fixture
def harness(tmp_path):
    return Harness(tmp_path)


@pytest.fixture(scope="session")
def small_encoder(tmp_path_factory):
    from tests.support.slides import write_encoder

    write_encoder(folder := tmp_path_factory.mktemp("encoders") / "small")
    return folder


@pytest.fixture
def study(trained, tmp_path, monkeypatch):
    """A copy of the module's trained study, as the working folder."""
    copy = trained.copy(tmp_path / "trial")
    monkeypatch.chdir(copy.root)
    return copy
