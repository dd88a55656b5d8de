"""HTML from templates. Everything that a user wrote is escaped."""

import re
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from mastos.core.files import write_text


def _source(name: str) -> str:
    package, _, file = name.rpartition(":")
    return (files(package or "mastos.report") / "templates" / file).read_text("utf-8")


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FunctionLoader(_source),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render_page(template: str, **values: Any) -> str:
    """Return a template as HTML. One from another package's templates/ folder is named as `package:name.html`."""
    return _TEMPLATES.get_template(template).render(**values)


def write_page(path: Path, template: str, **values: Any) -> None:
    """Write a template as HTML."""
    write_text(path, render_page(template, **values))


def file_name(case_id: str) -> str:
    """Return an ID as a harmless part of a file's name."""
    return re.sub(r"[^\w-]", "_", case_id).lstrip("-")[:48]


def short(text: str, most: int = 28) -> str:
    """Return a user's text cut to the length of a label."""
    text = "".join(character for character in text if character.isprintable())
    return text if len(text) <= most else text[: most - 1] + "…"
