"""What many tests can do without: a new process for each DVC command, and the figures of each report."""

import contextlib
import io
import logging
import subprocess
import sys

import pytest


@contextlib.contextmanager
def shortcuts():
    """Within this, `subprocess.run` calls DVC's real command line directly, and figures are left empty."""
    from dvc.cli import main

    start = subprocess.run

    def run(command, **options):
        words = list(command)
        program = next((own for own in (["dvc"], [sys.executable, "-m", "dvc"]) if words[: len(own)] == own), None)
        if program is None:
            return start(command, **options)
        out, err = io.StringIO(), io.StringIO()
        with (
            contextlib.chdir(options["cwd"]),
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
            pytest.MonkeyPatch.context() as patch,
        ):
            for name in ("dvc", "dvc_data", "dvc_objects"):
                patch.setattr(logging.getLogger(name), "handlers", [logging.StreamHandler(err)])
            # That would write to the stream that DVC found when it was imported.
            patch.setattr("dvc.ui.disable_colorama", contextlib.nullcontext)
            patch.setattr("dvc.ui.ui._enabled", False)
            code = main(words[len(program) :])
        return subprocess.CompletedProcess(command, code, out.getvalue(), err.getvalue())

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(subprocess, "run", run)
        patch.setattr("mastos.report.figures.Picture.render", lambda *_: b"")
        yield


@contextlib.contextmanager
def stages_in_this_process():
    """Within this, DVC calls `mastos stage` directly."""
    from dvc.stage.exceptions import StageCmdFailedError

    from mastos.cli.main import main

    def run(_shell, command, cwd, env, **_):
        with contextlib.chdir(cwd), pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:  # noqa: PT012
            for name in env.keys() & {"DVC_STAGE", "DVC_EXP_NAME", "DVC_ROOT"}:
                patch.setenv(name, env[name])
            main(command.split()[1:])
        if stop.value.code:
            raise StageCmdFailedError(command, stop.value.code)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dvc.stage.run._run", run)
        patch.setattr("dvc.stage.run.display_command", lambda command: print(">", command))
        yield
