import pytest


@pytest.fixture
def study(trained, tmp_path, monkeypatch):
    """A copy of the module's trained study, as the working folder."""
    copy = trained.copy(tmp_path / "trial")
    monkeypatch.chdir(copy.root)
    return copy
