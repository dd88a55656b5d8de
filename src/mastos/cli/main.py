"""The entry point, and the one place where errors become exit codes."""

import errno
import io
import sys
import traceback
from importlib import metadata
from typing import Annotated

import typer

from mastos.cli import (
    doctor,
    elsewhere,
    experiments,
    importing,
    inference,
    judging,
    planning,
    reporting,
    slides,
    study,
    viewing,
)
from mastos.cli.arguments import BAD_INPUT, MACHINE_FAULT
from mastos.core.errors import InputError, MachineError
from mastos.core.process import disable_telemetry, tune_process

app = typer.Typer(
    help="Train breast-imaging models on your own cohorts, and promote them only on external evidence.",
    epilog="Exit codes: 0 done or passed, 1 the gate did not pass or an alarm, 2 bad input, 3 a fault of the machine.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    study.init,
    study.sync,
    study.check,
    inference.labels,
    inference.radiomics,
    slides.encode,
    inference.predict,
    viewing.view,
    viewing.patients,
    experiments.compare,
    planning.plan,
    judging.evaluate,
    judging.gate,
    judging.promote,
    judging.rollback,
    judging.history,
    judging.monitor,
    elsewhere.export,
    elsewhere.validate,
    reporting.report,
    judging.accounts,
    doctor.doctor,
    study.demo,
    study.stage,
):
    app.command()(command)
app.add_typer(importing.app, name="import")
app.add_typer(elsewhere.evidence, name="evidence")
app.add_typer(slides.review, name="review")
app.add_typer(viewing.corrections, name="corrections")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"mastos {metadata.version('mastos')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    disable_telemetry()
    tune_process()


def main(arguments: list[str] | None = None) -> None:
    """Run a command, and exit with its code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A site's name may have letters that the terminal lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="mastos")
    except InputError as error:
        _stop(str(error), BAD_INPUT)
    except (FileExistsError, IsADirectoryError, NotADirectoryError) as error:
        _stop(f"{error.filename}: {error.strerror}. Give another path.", BAD_INPUT)
    except MachineError as error:
        _stop(str(error), MACHINE_FAULT)
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Free some disk" if is_full else "Check the storage and its permissions"
        _stop(f"{error}. {remedy}, and run again: what is done is kept.", MACHINE_FAULT)
    except MemoryError:
        _stop("Out of memory. Run again with a lower MASTOS_WORKERS, or on a larger machine.", MACHINE_FAULT)
    except Exception:  # noqa: BLE001 (Python's own exit code, 1, would read as a verdict)
        traceback.print_exc()
        _stop("This is a fault in Mastos. Please report it, with the lines above.", MACHINE_FAULT)


def _stop(message: str, code: int) -> None:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(code)
