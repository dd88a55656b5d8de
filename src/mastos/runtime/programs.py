"""Running git and DVC."""

import getpass
import os
import subprocess
import sys
from pathlib import Path

from mastos.runtime.errors import MachineError
from mastos.runtime.privacy import disable_telemetry


def _run(command: list[str], folder: Path) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", check=False)
    except FileNotFoundError:
        raise MachineError(f"{command[0]} is not installed. Install it and run again.") from None


def git(folder: Path, *arguments: str) -> str | None:
    """Git's output, or None where it has no answer."""
    done = _run(["git", *arguments], folder)
    return done.stdout.strip() if done.returncode == 0 else None


def dvc(folder: Path, *arguments: str) -> str:
    disable_telemetry()
    done = _run([sys.executable, "-m", "dvc", *arguments], folder)
    if done.returncode:
        raise MachineError(f"`dvc {' '.join(arguments)}` failed: {(done.stderr or done.stdout).strip()}")
    return done.stdout


def who(folder: Path) -> str:
    return os.environ.get("GITHUB_ACTOR") or git(folder, "config", "user.name") or getpass.getuser()
