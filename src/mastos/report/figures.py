"""Matplotlib figures in one style, for a page or as SVG and PDF files."""

import base64
import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial, wraps
from pathlib import Path
from typing import Literal, ParamSpec

import matplotlib
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from mastos.core.files import atomic

P = ParamSpec("P")

# Okabe and Ito's palette, which readers with any kind of colour blindness can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
GREY = "#7a7a7a"
_STYLE = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "figure.constrained_layout.use": True,
    "font.size": 9,
    "legend.frameon": False,
    # Journals ask for TrueType, and refuse Matplotlib's default of Type 3.
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "mastos",
    "text.parse_math": False,
}
# Without a date, the same figure gives the same bytes.
_METADATA = {"svg": {"Date": None, "Creator": None}, "pdf": {"CreationDate": None, "Creator": None, "Producer": None}}


@dataclass(frozen=True)
class Picture:
    """A figure that is drawn when it is asked for. In a template it stands for its data URI."""

    draw: Callable[[], Figure]
    stamp: str = ""

    def stamped(self, words: str) -> "Picture":
        """Return the picture with a line of text under it, which stays with it wherever the file goes."""
        return replace(self, stamp=words)

    def render(self, kind: Literal["svg", "pdf"]) -> bytes:
        """Return the content of an SVG or PDF file."""
        stream = io.BytesIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
            # In SVG the text stays text, and the browser has the glyphs that Matplotlib's font lacks.
            if kind == "svg":
                warnings.filterwarnings("ignore", "Glyph .* missing from font")
            figure = self.draw()
            if self.stamp:
                figure.set_figheight(figure.get_figheight() + 0.2)
                figure.supxlabel(self.stamp, color=COLOURS[1], fontsize=8, fontweight="bold")
            figure.savefig(stream, format=kind, metadata=_METADATA[kind], dpi=100 if kind == "svg" else 300)
        return stream.getvalue()

    @cached_property
    def _svg(self) -> bytes:
        return self.render("svg")

    @property
    def uri(self) -> str:
        """The picture as a data URI."""
        return "data:image/svg+xml;base64," + base64.b64encode(self._svg).decode()

    def write(self, folder: Path, name: str) -> None:
        """Write the picture into the folder as `name`.svg and `name`.pdf."""
        for kind, content in (("svg", self._svg), ("pdf", self.render("pdf"))):
            with atomic(folder / f"{name}.{kind}") as temporary:
                temporary.write_bytes(content)

    def __str__(self) -> str:
        return self.uri


def picture(draw: Callable[P, Figure]) -> Callable[P, Picture]:
    """Make a function that draws a figure return it as a `Picture`."""

    @wraps(draw)
    def pictured(*args: P.args, **kwargs: P.kwargs) -> Picture:
        return Picture(partial(draw, *args, **kwargs))

    return pictured


def svg(draw: Callable[P, Figure]) -> Callable[P, str]:
    """Make a function that draws a figure return it as a data URI."""

    @wraps(draw)
    def drawn(*args: P.args, **kwargs: P.kwargs) -> str:
        return picture(draw)(*args, **kwargs).uri

    return drawn
