"""Reviewing mammograms in `mastos view`: each lesion's mask is accepted, redrawn or rejected."""

from pathlib import Path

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
from mastos.mammography.images.mammogram import read_mammogram
from mastos.mammography.inputs import lesion_arguments
from mastos.mammography.lesions.patch import Patch
from mastos.mammography.lesions.pictures import draw_overlay
from mastos.mammography.pages import grad_cam_name
from mastos.study.corrections import REJECTED
from mastos.study.store import WITHHELD
from mastos.view.edits import Area, Request, Sign
from mastos.view.images import Layer, TiledImage, cut, mask_layer, picture_layer
from mastos.view.journal import Event, Reviewer, standing
from mastos.view.sources import Case, Picture, Source, paired
from mastos.view.viewer import Facts, Layers, Viewer

_MASK = ".mask.png"
_STATES = {"accept": "accepted", "redraw": "redrawn", "reject": "rejected"}


class Film(TiledImage):
    """A mammogram as its viewer shows it, less the brightest few pixels, which are most often a marker."""

    def __init__(self, path: Path, row: dict[str, str]) -> None:
        image = read_mammogram(path, lesion_arguments(row)["spacing_mm"])
        brightest = np.percentile(image.pixels[::4, ::4], 99.99) or 1
        self.grey = Image.fromarray((255 * (image.pixels / brightest).clip(0, 1)).astype(np.uint8))
        self.spacing_mm, self.has_burned_in_text = image.spacing_mm, image.source.has_burned_in_text
        self.size, self.mpp = self.grey.size, 1000 * self.spacing_mm[1]

    def read(self, corner: tuple[int, int], size: tuple[int, int], scale: int) -> Image.Image:
        return cut(self.grey, corner, size, scale)


class MammogramViewer(Viewer[Film]):
    """Shows each lesion's mask and Grad-CAM, and exports the masks that were redrawn, rejected or vouched for."""

    kind = "mammogram"
    corrections = (*_STATES, "undo")
    pinned = (_MASK,)
    report_template = "mastos.mammography:case_report.html"

    def __init__(self, source: Source, reviewer: Reviewer) -> None:
        self._unvouched: set[str] = set()
        """The keys of the pictures whose box or seed point was withheld. Only a mask can get them an answer."""
        super().__init__(source, reviewer)

    def pictures(self, cohort: str, rows: pd.DataFrame) -> list[Picture]:
        store, features = self.source.task_output("lesions", cohort), self.source.output("features", f"{cohort}.csv")
        listed = read_stored(features if self.source.study else store / "lesions.csv")
        listed = listed[listed["variant"] == "0"] if "variant" in listed else listed
        pictures = []
        for row, lesion in paired(rows, listed, store):
            stem = store / lesion["overlay"].removesuffix(".png") if lesion["overlay"] else None
            pictures.append(Picture(row, Path(row["file"]).name, stem))
            if lesion["status"] == WITHHELD and not row.get("mask"):
                self._unvouched.add(pictures[-1].key)
        return pictures

    def open_image(self, picture: Picture) -> Film:
        return Film(self.source.file_of(picture), picture.row)

    def layers(self) -> Layers:
        return {"mask": lambda _, picture: mask_layer(self._mask(picture), 1), "grad_cam": self._grad_cam}

    def _mask(self, picture: Picture) -> Bools | None:
        model, drawn = self.model_file(picture, _MASK), _last_drawn(self.events(picture.key))
        if drawn:
            return _filled(drawn)
        return np.asarray(Image.open(model)) > 0 if model else None

    def _grad_cam(self, case: Case, picture: Picture) -> Layer:
        if not (mask := picture.output(_MASK)):
            return {}
        name = grad_cam_name(picture.row["case_id"], mask.name.removesuffix(_MASK).rpartition("-")[2], ".png")
        if not (path := self.source.output("explanations", case.cohort) / name).exists():
            return {}
        with Image.open(path) as stored:
            reach = float(stored.info["side_mm"]) / 2 / np.array(self.opened(picture).spacing_mm)
            level = np.asarray(stored.resize((256, 256), Image.Resampling.BICUBIC)) / 255
        colours = colormaps["plasma"](level, 0.6 * level**0.6, bytes=True)
        top, left = np.argwhere(np.asarray(Image.open(mask))).mean(axis=0) + 0.5 - reach
        return picture_layer(Image.fromarray(colours), (left, top, 2 * reach[1], 2 * reach[0]), smooth=True)

    def draw(self, picture: Picture, path: Path, synthetic: bool) -> None:
        if (mask := self._mask(picture)) is not None:
            film = self.opened(picture)
            whole = Patch(np.asarray(film.grey) / 255, mask, film.spacing_mm[1])
            draw_overlay(whole.blanked() if film.has_burned_in_text else whole).save(path)

    def details(self, case: Case) -> Facts:
        details = super().details(case)
        return details | {"pictures": [own | {"mask": self._state(own["key"])} for own in details["pictures"]]}

    def _state(self, key: str) -> str:
        """Return the decision on an image's mask. To accept one that was redrawn keeps the drawing."""
        state = _STATES[events[-1].kind] if (events := standing(self.events(key))) else ""
        return "redrawn" if state == "accepted" and _last_drawn(events) else state

    def correct(self, picture: Picture, request: Request) -> tuple[Facts, str]:
        edit, size = request.edit, self.opened(picture).size
        if isinstance(edit, Area):
            return {"area": shapely.to_wkt(edit.within(size), 2), "size": size}, ""
        if edit.kind == "accept" and not (picture.stem or _last_drawn(self.events(picture.key))):
            raise bad_input("a mask to accept", "none", "Draw one.")
        return super().correct(picture, request)

    def sign_off(self, case: Case, sign: Sign) -> Facts:
        facts = super().sign_off(case, sign) | {"masks": {own.key: self._state(own.key) for own in case.pictures}}
        if not all(facts["masks"].values()):
            raise bad_input("a decision on every image's mask", "an open one", "Accept, redraw or reject it.")
        return facts | {"vouched_for": sorted(self._unvouched & facts["masks"].keys())}

    def export_image(self, sign: Event, key: str, events: list[Event], out: Path, name: str) -> dict[str, str]:
        if sign.facts["masks"][key] == "rejected":
            return {"exclude_reason": REJECTED, "mask": ""}
        if drawn := _last_drawn(events):
            mask = _filled(drawn)
        elif key in sign.facts.get("vouched_for", ()):
            mask = np.asarray(Image.open(self.copies / f"{key}{_MASK}")) > 0
        else:
            return {}
        notes = PngInfo()
        if sign.by.aided:
            notes.add_text("Comment", ASSISTED)
        with atomic(out / f"{name}.png") as temporary:
            Image.fromarray(mask).save(temporary, pnginfo=notes)
        return {"mask": f"{name}.png", "exclude_reason": ""}


def _last_drawn(events: list[Event]) -> Event | None:
    return next((event for event in reversed(standing(events)) if event.kind == "redraw"), None)


def _filled(drawn: Event) -> Bools:
    (width, height), area = drawn.facts["size"], drawn.area
    left, top, right, bottom = (int(value) for value in area.bounds)
    y, x = np.ogrid[top : min(bottom + 1, height), left : min(right + 1, width)]
    mask = np.zeros((height, width), bool)
    mask[y, x] = shapely.contains_xy(area, x + 0.5, y + 0.5)
    return mask
