"""The signed report. It is written once, as a page that holds its own pictures, and is never written again."""

import base64
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image

from mastos.core.hashing import hash_value
from mastos.report.pages import file_name, write_page
from mastos.view.accounts import signed_account
from mastos.view.images import as_jpeg
from mastos.view.journal import Event
from mastos.view.sources import Case


@dataclass(frozen=True)
class Exhibit:
    """One image in a report: what is said of it, and its pictures by their captions."""

    name: str
    note: str
    figures: dict[str, Image.Image] = field(default_factory=dict)


def report_path(reviews: Path, sign: Event) -> Path:
    """Return where the report of a sign-off is kept."""
    return reviews / "reports" / f"{file_name(sign.facts['case_id'])}-{sign.time[:10]}-{hash_value(sign.id)[:8]}.html"


def write_report(reviews: Path, case: Case, signs: list[Event], exhibits: list[Exhibit], measure: str) -> None:
    """Write the report of the last of a case's sign-offs. `measure` is what its score is of."""
    *earlier, (sign, account) = ((own, signed_account(own.facts, case.answer)) for own in signs)
    write_page(
        report_path(reviews, sign),
        "mastos.view:case_report.html",
        signed=sign,
        account=account,
        patient=next(iter(sign.facts["rows"].values())),
        earlier=earlier,
        exhibits=exhibits,
        embedded=lambda image: f"data:image/jpeg;base64,{base64.b64encode(as_jpeg(image)).decode()}",
        measure=measure,
        synthetic=case.synthetic,
    )
