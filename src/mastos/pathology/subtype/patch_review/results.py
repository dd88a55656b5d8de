"""The results of a patch review: each feature's frequency by subtype, its tests, and their report."""

import os
from itertools import chain, combinations, count
from pathlib import Path
from typing import Any

import pandas as pd

from mastos.core.files import read_json, write_json
from mastos.report import wording
from mastos.report.pages import file_name, write_page
from mastos.report.text import terminal_table
from mastos.stats.association import chi_square, patient_permutation
from mastos.stats.intervals import defined

FORMAT_VERSION = 1
_RESULTS = "results.json"
TUMOUR = "tumour"
IN_TUMOUR = ("high_grade_nuclei", "necrosis", "intratumoral_tils", "stromal_tils")
ELSEWHERE = ("lymphoid_aggregates", "collagen_fibres", "red_blood_cells", "neutrophils", "skin")
FEATURES = (TUMOUR, *IN_TUMOUR, *ELSEWHERE)


def compare_features(tiles: pd.DataFrame) -> dict[str, Any]:
    """Return each feature's counts and tests by subtype, for the table of tiles that `read_review` gives."""
    classes = sorted(set(tiles["subtype"]))
    features = []
    for feature in FEATURES:
        rated = tiles[tiles[feature].notna()]
        groups = {name: rated[rated["subtype"] == name] for name in classes}
        counts = {
            name: {"present": int(own[feature].sum()), "tiles": len(own), "patients": own["patient_id"].nunique()}
            for name, own in groups.items()
        }
        pairs = list(combinations([name for name in classes if len(groups[name])], 2))
        features.append(
            {"feature": feature, "counts": counts}
            | _tests(rated, feature)
            | {"pairs": [{"pair": p} | _tests(rated[rated["subtype"].isin(p)], feature, len(pairs)) for p in pairs]}
        )
    return {
        "format_version": FORMAT_VERSION,
        "by": tiles["by"].iloc[0],
        "synthetic": bool((tiles["synthetic"] == "true").any()),
        "tiles": len(tiles),
        "reviewed": int(tiles[TUMOUR].count()),
        "classes": classes,
        "features": features,
    }


def _tests(rated: pd.DataFrame, feature: str, comparisons: int = 1) -> dict[str, Any]:
    """Return the tests over tiles and over patients, with Bonferroni's correction for `comparisons`."""
    values, classes = rated[feature].to_numpy(), rated["subtype"].to_numpy(str)
    test = chi_square(values, classes)
    by_patient = patient_permutation(values, classes, rated["patient_id"].to_numpy(str))
    return {
        "chi_square": defined(test.statistic),
        "sparse": test.sparse,
        "p_tiles": defined(min(test.p * comparisons, 1)),
        "p_patients": defined(min(by_patient * comparisons, 1)),
    }


def _share(tally: dict[str, int]) -> str:
    return f"{tally['present']}/{tally['tiles']} ({tally['present'] / tally['tiles']:.0%})" if tally["tiles"] else "–"


def results_folder(review: Path, sheet: Path) -> tuple[Path, str]:
    """Return where a sheet's results go, and the name by which they know it. They replace no other sheet's.

    The first sheet's go into the review's folder, and each other's into a folder within it.
    """
    name = Path(os.path.relpath(sheet.resolve(), review.resolve())).as_posix()
    own = review / f"results-{file_name(sheet.stem)}"
    for folder in chain([review, own], (own.with_name(f"{own.name}-{number}") for number in count(2))):
        if not (folder / _RESULTS).exists() or read_json(folder / _RESULTS).get("sheet") == name:
            break
    return folder, name


def write_patch_review(folder: Path, result: dict[str, Any]) -> str:
    """Write the report and results.json, and return a summary for the terminal."""
    template = "mastos.pathology.subtype:patch_review.html"
    write_page(folder / "report.html", template, result=result, say=wording, share=_share)
    write_json(folder / _RESULTS, result)
    rows = [
        [f["feature"], *map(_share, f["counts"].values()), *(wording.p_value(f[p]) for p in ("p_tiles", "p_patients"))]
        for f in result["features"]
    ]
    tiles = "synthetic tiles" if result["synthetic"] else "tiles"
    heading = f"{result['reviewed']} of {result['tiles']} {tiles} were reviewed."
    return f"{heading}\n{terminal_table(('feature', *result['classes'], 'p, tiles', 'p, patients'), rows)}"
