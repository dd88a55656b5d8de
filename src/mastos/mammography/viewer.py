"""Reviewing mammograms in `mastos view`: each lesion's mask is accepted, redrawn or rejected."""

from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
import shapely
from matplotlib import colormaps
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from mastos.cohort.files import ASSISTED
from mastos.cohort.tables import read_stored
from mastos.core.arrays import Bools
from mastos.core.errors import bad_input
from mastos.core.files import atomic
from mastos.mammography.film import AROUND_MM, Film
from mastos.mammography.pages import grad_cam_name
from mastos.study.corrections import REJECTED
from mastos.study.store import WITHHELD
from mastos.view.accounts import Account, with_masks
from mastos.view.edits import Area, Correction, Sign
from mastos.view.exporting import Exported
from mastos.view.images import Layer, Overlay, mask_shapes, picture_layer, shape
from mastos.view.journal import Event, Reviewer, standing
from mastos.view.sources import Case, Picture, Source, paired
from mastos.view.viewer import Facts, Viewer

_MASK = ".mask.png"
_STATES = {"accept": "accepted", "redraw": "redrawn", "reject": "rejected", "restore": ""}
_UNREADABLE = "unreadable"
_PRINTED_PX, _SMALL_PX = 800, 512
# An outline's area over the square of its girth. A circle has 0.08, and a box ten times as long as wide has this.
_THINNEST = 0.02


class MammogramViewer(Viewer[Film]):
    """Shows each lesion's mask and Grad-CAM, and exports the masks that were redrawn, rejected or vouched for."""

    kind = "mammogram"
    corrections: ClassVar = {
        "accept": "Mask accepted",
        "redraw": "Mask redrawn",
        "reject": "Mask rejected",
        "restore": "The model's mask restored",
    }
    pinned = (_MASK,)

    def __init__(self, source: Source, reviewer: Reviewer) -> None:
        self._unvouched: set[str] = set()
        """The keys of the pictures whose box or seed point was withheld. Only a mask can get them an answer."""
        super().__init__(source, reviewer)

    def pictures(self, cohort: str, rows: pd.DataFrame) -> list[Picture]:
        store, features = self.source.task_output("lesions", cohort), self.source.output("features", f"{cohort}.csv")
        listed = read_stored(features if self.source.study else store / "lesions.csv")
        listed = listed[listed["variant"] == "0"] if "variant" in listed else listed
        pictures, lesions = [], rows.groupby(["case_id", "file"])
        for (row, lesion), number, count in zip(
            paired(rows, listed, store), lesions.cumcount(), lesions["file"].transform("size"), strict=True
        ):
            stem = store / lesion["overlay"].removesuffix(".png") if lesion["overlay"] else None
            name = Path(row["file"]).name + (f", lesion {number + 1}" if count > 1 else "")
            pictures.append(Picture(row, name, stem))
            if lesion["status"] == WITHHELD and not row.get("mask"):
                self._unvouched.add(pictures[-1].key)
        return pictures

    def open_image(self, picture: Picture) -> Film:
        return Film(self.source.file_of(picture), picture.row)

    def about(self, picture: Picture) -> Facts:
        """Add the windows to choose from, and the box that the lesion is first shown in."""
        film, mask = self.opened(picture), self._mask(picture)
        box, window = (
            (film.around(mask), film.window_of(mask)) if mask is not None and mask.any() else (None, film.window)
        )
        return super().about(picture) | {"box": box, "windows": {"breast": film.window, "lesion": window}}

    def overlays(self) -> dict[str, Overlay]:
        own = {"mask": Overlay("Mask", ("#f0e442",), self._outlines, changes=True)}
        heat = {"grad_cam": Overlay("Grad-CAM", ("#0d0887", "#cc4778", "#f0f921"), self._grad_cam)}
        return own | heat if self.reviewer.aided else own

    def _model_mask(self, picture: Picture) -> Bools | None:
        return np.asarray(Image.open(path)) > 0 if (path := self.model_file(picture, _MASK)) else None

    def _mask(self, picture: Picture) -> Bools | None:
        model, drawn = self._model_mask(picture), _last_drawn(self.events(picture.key))
        return _filled(drawn) if drawn else model

    def _outlines(self, _: Case, picture: Picture) -> Layer:
        """Return the mask. Under one that was redrawn, the model's stays in view."""
        if not (drawn := _last_drawn(self.events(picture.key))):
            return {"shapes": mask_shapes(self._model_mask(picture), 1)}
        model = mask_shapes(self._model_mask(picture), 1, colour="#56b4e9", dash=[4, 4])
        return {"shapes": [*model, shape(drawn.area)], "legend": {"the model's": "#56b4e9"} if model else {}}

    def _grad_cam_file(self, case: Case, picture: Picture, suffix: str) -> Path | None:
        if not (self.reviewer.aided and picture.stem):
            return None
        name = grad_cam_name(picture.row["case_id"], picture.stem.name.rpartition("-")[2], suffix)
        return path if (path := self.source.output("explanations", case.cohort) / name).exists() else None

    def _grad_cam(self, case: Case, picture: Picture) -> Layer:
        if not ((mask := picture.output(_MASK)) and (path := self._grad_cam_file(case, picture, ".png"))):
            return {}
        with Image.open(path) as stored:
            reach = float(stored.info["side_mm"]) / 2 / np.array(self.opened(picture).spacing_mm)
            level = np.asarray(stored.resize((256, 256), Image.Resampling.BICUBIC)) / 255
        colours = colormaps["plasma"](level, 0.6 * level**0.6, bytes=True)
        top, left = np.argwhere(np.asarray(Image.open(mask))).mean(axis=0) + 0.5 - reach
        return picture_layer(Image.fromarray(colours), (left, top, 2 * reach[1], 2 * reach[0]), smooth=True)

    def figures(self, case: Case, picture: Picture) -> dict[str, Image.Image]:
        if self.why_unreadable(picture):
            return {}
        film, mask, figures = self.opened(picture), self._mask(picture), {}
        if mask is not None and mask.any():
            box, caption = film.around(mask), f"The lesion, with {AROUND_MM} mm around it."
            figures[caption] = film.picture(mask, box, film.window_of(mask), _PRINTED_PX)
        outlined = np.zeros(film.size[::-1], bool) if mask is None else mask
        figures["The whole image."] = film.picture(outlined, (0, 0, *film.size), film.window, _SMALL_PX)
        if heat := self._grad_cam_file(case, picture, ".jpg"):
            figures["What the network saw, and its Grad-CAM."] = Image.open(heat)
        return figures

    def details(self, case: Case) -> Facts:
        details = super().details(case)
        return details | {"pictures": [own | {"mask": self._state(own["key"])} for own in details["pictures"]]}

    def _state(self, key: str) -> str:
        """Return the decision on an image's mask. To accept one that was redrawn keeps the drawing."""
        state = _STATES[events[-1].kind] if (events := standing(self.events(key))) else ""
        return "redrawn" if state == "accepted" and _last_drawn(events) else state

    def note_on(self, picture: Picture) -> str:
        return f"The mask was {state}." if (state := self._state(picture.key)) else ""

    def account(self, case: Case) -> Account:
        return with_masks(super().account(case), (self._state(picture.key) for picture in case.pictures))

    def correct(self, case: Case, picture: Picture, edit: Correction) -> tuple[Facts, str]:
        drawn = _last_drawn(self.events(picture.key))
        if isinstance(edit, Area):
            area = edit.within(size := self.opened(picture).size)
            if area.area < _THINNEST * area.convex_hull.length**2:
                raise bad_input("an outline around the lesion", "a sliver", "Drag all the way around it.")
            return {"area": shapely.to_wkt(area, 2), "size": size}, ""
        if edit.kind == "accept" and (self.why_unreadable(picture) or not (picture.stem or drawn)):
            raise bad_input("a mask to accept", "none on the screen", "Draw one, or reject the image.")
        if edit.kind == "restore" and not (picture.stem and drawn):
            raise bad_input("a redrawn mask, and the model's", "not both", "There is nothing to restore.")
        return {}, "This is the model's mask. Accept it, or reject it." if edit.kind == "restore" else ""

    def sign_off(self, case: Case, sign: Sign) -> tuple[Facts, Account]:
        masks = {}
        for picture in case.pictures:
            masks[picture.key] = self._state(picture.key) or (_UNREADABLE if self.why_unreadable(picture) else "")
            if not masks[picture.key]:
                expected, found = "a decision on every image's mask", f"none on {picture.name}"
                raise bad_input(expected, found, "Accept, redraw or reject it.")
        return {"masks": masks, "vouched_for": sorted(self._unvouched & masks.keys())}, self.account(case)

    def export_image(self, sign: Event, key: str, events: list[Event], out: Path, name: str) -> Exported:
        if sign.facts["masks"][key] == _UNREADABLE:
            return Exported(left_out="an image that could not be read")
        if sign.facts["masks"][key] == "rejected":
            return Exported({"exclude_reason": REJECTED, "mask": ""})
        if drawn := _last_drawn(events):
            mask = _filled(drawn)
        elif key in sign.facts.get("vouched_for", ()):
            mask = np.asarray(Image.open(self.copies / f"{key}{_MASK}")) > 0
        else:
            return Exported()
        notes = PngInfo()
        if sign.by.aided:
            notes.add_text("Comment", ASSISTED)
        with atomic(out / f"{name}.png") as temporary:
            Image.fromarray(mask).save(temporary, pnginfo=notes)
        return Exported({"mask": f"{name}.png", "exclude_reason": ""})


def _last_drawn(events: list[Event]) -> Event | None:
    """Return the drawing that stands in for the model's mask, if one does."""
    last = next((event for event in reversed(standing(events)) if event.kind in ("redraw", "restore")), None)
    return last if last and last.kind == "redraw" else None


def _filled(drawn: Event) -> Bools:
    (width, height), area = drawn.facts["size"], drawn.area
    left, top, right, bottom = (int(value) for value in area.bounds)
    y, x = np.ogrid[top : min(bottom + 1, height), left : min(right + 1, width)]
    mask = np.zeros((height, width), bool)
    mask[y, x] = shapely.contains_xy(area, x + 0.5, y + 0.5)
    return mask
