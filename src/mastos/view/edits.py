"""What a browser may ask to have recorded. Places are in level-0 pixels from the corner of the scanned area."""

from typing import Annotated, Literal

import shapely
from pydantic import Field, NonNegativeInt
from shapely.geometry.base import BaseGeometry

from mastos.core.errors import bad_input
from mastos.core.settings import Settings

Place = Annotated[float, Field(ge=-1e7, le=1e7)]


class AddCell(Settings):
    """A cell that the model missed."""

    kind: Literal["add"]
    x: Place
    y: Place
    positive: bool
    field: str = Field(default="", max_length=32)
    """In a weighted count, the field that it is counted in."""


class Shares(Settings):
    """For a weighted count, the percentage of the tumour's area at each level. With none, the count ends."""

    kind: Literal["shares"]
    shares: dict[Literal["negligible", "low", "medium", "high"], Annotated[float, Field(ge=0, le=100)]]


class Control(Settings):
    """A click on the piece of tissue that is a control."""

    kind: Literal["control"]
    x: Place
    y: Place


class ChangeCell(Settings):
    """A cell removed or flipped. A flip names the class that it leads to, so that two tabs that flip one cell agree."""

    kind: Literal["positive", "negative", "remove"]
    cell: NonNegativeInt
    x: Place
    y: Place


class Area(Settings):
    """An area drawn by hand."""

    kind: Literal["exclude", "include", "check", "redraw"]
    ring: list[tuple[Place, Place]] = Field(min_length=3, max_length=20_000)

    def within(self, size: tuple[int, int], limit: BaseGeometry | None = None) -> BaseGeometry:
        """Return all that the ring goes around on an image of this size, within any limit. It may cross itself."""
        area = shapely.make_valid(shapely.Polygon(self.ring), method="structure") & shapely.box(0, 0, *size)
        if (area := area if limit is None else area & limit).area < 9:
            raise bad_input("an area on the image", "a line or a point", "Drag around it.")
        return area


class Plain(Settings):
    """An edit that has no details."""

    kind: Literal["accept", "reject", "restore", "overrule"]


class Undo(Settings):
    """The undoing of the edit whose ID is `target`, or else of the last one from the same tab."""

    kind: Literal["undo"]
    target: str = ""


class Typed(Settings):
    """What a reviewer typed. It takes the place of the tab's earlier drafts, and of those with these IDs."""

    comment: str = Field(default="", max_length=5000)
    replaces: tuple[str, ...] = ()


class Draft(Typed):
    """Text that is not signed yet. The score is as far as it was typed."""

    kind: Literal["draft"]
    score: str = Field(default="", max_length=20)


class Sign(Typed):
    """The sign-off of a case, with what was on the screen."""

    kind: Literal["sign"]
    revision: NonNegativeInt
    after: tuple[str, ...] = ()
    """The IDs of the tab's own edits that were still on their way."""
    answer: str = ""
    """The `answer_key` of the case."""
    score: float | None = Field(default=None, ge=0, le=100)


class Spent(Settings):
    """Time spent on a case."""

    kind: Literal["time"]
    seconds: float = Field(gt=0, le=120)


class Rating(Settings):
    """The answers about one tile of a blinded review."""

    kind: Literal["rate"]
    answers: dict[str, bool]


Correction = AddCell | ChangeCell | Area | Shares | Control | Plain


class Request(Settings):
    """One edit, with an ID that lets the browser send it again."""

    id: str = Field(min_length=8, max_length=64)
    tab: str = Field(max_length=64)
    case: str = ""
    subject: str
    edit: Correction | Undo | Draft | Sign | Spent | Rating = Field(discriminator="kind")
