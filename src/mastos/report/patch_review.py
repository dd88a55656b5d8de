"""The files of a patch review."""

from pathlib import Path
from typing import Any

from mastos.report import wording
from mastos.report.pages import write_page
from mastos.report.text import terminal_table
from mastos.runtime.files import write_json


def share(count: dict[str, int]) -> str:
    return f"{count['present']}/{count['tiles']} ({count['present'] / count['tiles']:.0%})" if count["tiles"] else "–"


def write_patch_review(folder: Path, result: dict[str, Any]) -> str:
    """Returns a summary for the terminal."""
    write_page(folder / "report.html", "patch_review.html", result=result, say=wording, share=share)
    write_json(folder / "results.json", result)
    rows = [
        [f["feature"], *map(share, f["counts"].values()), *(wording.p_value(f[p]) for p in ("p_tiles", "p_patients"))]
        for f in result["features"]
    ]
    heading = f"{result['reviewed']} of {result['tiles']} {'synthetic ' * result['synthetic']}tiles were reviewed."
    return f"{heading}\n{terminal_table(('feature', *result['classes'], 'p, tiles', 'p, patients'), rows)}"
