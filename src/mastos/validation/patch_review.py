"""The patch review's statistics: how often each feature is seen in the top tiles of each subtype."""

from itertools import combinations
from typing import Any

import pandas as pd

from mastos.stats.association import chi_square, patient_permutation
from mastos.stats.intervals import defined

FORMAT_VERSION = 1
TUMOUR = "tumour"
IN_TUMOUR = ("high_grade_nuclei", "necrosis", "intratumoral_tils", "stromal_tils")
ELSEWHERE = ("lymphoid_aggregates", "collagen_fibres", "red_blood_cells", "neutrophils", "skin")
FEATURES = (TUMOUR, *IN_TUMOUR, *ELSEWHERE)


def compare_features(tiles: pd.DataFrame) -> dict[str, Any]:
    """`tiles` has `patient_id`, `subtype`, `by`, `synthetic`, and each feature as 1, 0, or NaN where not rated."""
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
    """With Bonferroni's correction for `comparisons`."""
    values, classes = rated[feature].to_numpy(), rated["subtype"].to_numpy(str)
    test, by_patient = (
        chi_square(values, classes),
        patient_permutation(values, classes, rated["patient_id"].to_numpy(str)),
    )
    return {
        "chi_square": defined(test.statistic),
        "sparse": test.sparse,
        "p_tiles": defined(min(test.p * comparisons, 1)),
        "p_patients": defined(min(by_patient * comparisons, 1)),
    }
