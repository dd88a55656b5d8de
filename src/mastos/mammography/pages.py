"""The gallery of lesions, for checking their outlines by eye, and mammography's section of the report."""

from pathlib import Path
from typing import Any

import pandas as pd

from mastos.report import pages

EXPLANATIONS = "explanations.html"

_HERE = "mastos.mammography"


def grad_cam_name(case_id: str, key: str, suffix: str) -> str:
    """Return the name of the Grad-CAM picture of a case's view, whose key may start with the case's name."""
    return f"{pages.file_name(case_id)}-{key.rpartition('-')[2][:8]}.grad-cam{suffix}"


def write_gallery(folder: Path, listed: pd.DataFrame, synthetic: bool) -> None:
    """Write the page of a store's outlines. Failed lesions come first, and then withheld and flagged ones."""
    lesions = sorted(
        listed.to_dict("records"), key=lambda own: (bool(own["overlay"]), not own["reason"], not own.get("flags"))
    )
    link = EXPLANATIONS if (folder / EXPLANATIONS).exists() else None
    values = {"lesions": lesions, "synthetic": synthetic, "explanations": link}
    pages.write_page(folder / "index.html", f"{_HERE}:gallery.html", **values)


def report_section(name: str, analysis: dict[str, Any]) -> str:
    """Return the report's comparison of the classifiers, or of the network's arms, and the LASSO's coefficients."""
    from mastos.report import plots, wording

    lasso = [plots.coefficients(*entry) for entry in analysis["lasso"].items()]
    return pages.render_page(f"{_HERE}:{analysis['kind']}.html", name=name, a=analysis, lasso=lasso, say=wording)
