"""`mastos corrections import`: a count that was corrected in QuPath becomes a signed review."""

import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import shapely

from mastos.core.errors import bad_input
from mastos.pathology.ki67.review.qupath import read_corrected
from mastos.pathology.ki67.review.slides import ReviewedSlide
from mastos.report.scores import score_in
from mastos.view.accounts import signed_account
from mastos.view.edits import Sign
from mastos.view.journal import standing
from mastos.view.signatures import still_stands
from mastos.view.sources import Case, Picture
from mastos.view.viewer import Viewer

_OF_CELLS = ("add", "positive", "negative", "remove", "replace")


def import_file(
    viewer: Viewer[Any], slide_of: Callable[[Picture], ReviewedSlide], path: Path, case_id: str | None, overwrite: bool
) -> str:
    """Replace the cells in the areas that a GeoJSON marks fully, and sign the case off with its last image."""
    (case, picture), tab = _named_by(viewer, path, case_id), uuid.uuid4().hex
    if not overwrite:
        _require_no_review(viewer, case, picture, path)
    area, cells, excluded = read_corrected(path, slide_of(picture))
    viewer.pin(case)
    viewer.note("", "saw")
    viewer.note(case.key, "opened", picture=picture.key)
    viewer.note(picture.key, "replace", tab, area=shapely.to_wkt(area, 2), cells=cells)
    if not excluded.is_empty:
        viewer.note(picture.key, "exclude", tab, area=shapely.to_wkt(excluded, 2), imported=True)
    if waiting := [own for own in viewer.unopened(case) if viewer.model_file(own, ".json")]:
        return f"case {case.answer['case_id']!r} waits for {len(waiting)} more of its images"
    for failed in viewer.unopened(case):
        # It has no count to correct, and so no file to wait for.
        viewer.note(case.key, "opened", picture=failed.key)
    sign = Sign(kind="sign", revision=viewer.revision(case), comment="Corrected in QuPath.")
    facts = viewer.sign(case, sign, uuid.uuid4().hex, tab, is_timed=False)
    before, after = (score_in(facts[when]) or "no score" for when in ("before", "after"))
    return f"case {facts['case_id']!r} goes from {before} to {after}, and is signed off"


def _require_no_review(viewer: Viewer[Any], case: Case, picture: Picture, path: Path) -> None:
    """Refuse to replace a sign-off that stands, or corrections of the slide's cells."""
    expected, remedy = "a slide that nobody has reviewed", "To replace that, add --overwrite."
    for sign in viewer.signs(case)[-1:]:
        if still_stands(sign, case, viewer.events(*case.subjects)):
            score = signed_account(sign.facts, case.answer).headline or "no score"
            raise bad_input(expected, f"its case signed off by {sign.by.name}, at {score}", remedy, path)
    for event in standing(viewer.events(picture.key)):
        if event.kind in _OF_CELLS:
            raise bad_input(expected, f"cells that {event.by.name} has corrected", remedy, path)


def _named_by(viewer: Viewer[Any], path: Path, case_id: str | None) -> tuple[Case, Picture]:
    """Return a file's slide. It is named after that, as QuPath names it, or after the model's own GeoJSON."""
    cases = [case for case in viewer.cases.values() if case_id in (None, case.answer["case_id"])]
    found = [(case, picture) for case in cases for picture in case.pictures if viewer.model_file(picture, ".json")]
    if not (case_id and len(found) == 1):
        found = [(case, picture) for case, picture in found if path.stem in _names(picture)]
    if len(found) != 1:
        remedy = "Name the file after its slide, and give the case with --case if slides share a name."
        raise bad_input("the name of one counted slide", f"that of {len(found)}", remedy, path)
    return found[0]


def _names(picture: Picture) -> set[str]:
    return {Path(picture.row["file"]).name, Path(picture.row["file"]).stem, picture.stem.name if picture.stem else ""}
