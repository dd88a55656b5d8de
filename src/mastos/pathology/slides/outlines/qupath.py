"""QuPath's GeoJSON, in and out. Every GeoJSON file that Mastos writes is written here."""

import json
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
import shapely
from shapely.geometry import mapping, shape
from shapely.geometry.base import BaseGeometry

from mastos.core.errors import bad_input, require_file
from mastos.core.files import atomic, holds_text, read_json
from mastos.pathology.slides.outlines.classes import REGION, class_of, is_cut_out
from mastos.pathology.slides.outlines.shapes import Core, Drawing, Shape, closed

Feature = dict[str, Any]
Kind = Literal["annotation", "detection", "tile"]

HOT_SPOT, HOT_SPOT_SCORE = "Hot spot", "Ki67 %"
SAMPLE, SAMPLE_SHARE = "Sample", "Share of the windows"
_OWN_MARKS = {HOT_SPOT: HOT_SPOT_SCORE, SAMPLE: SAMPLE_SHARE}
_CORE_KINDS = ("tmaCore", "tma_core", "TMACoreObject")
# QuPath rejects a whole file if one of its classes has no colour. These are from Okabe and Ito's palette.
_COLOURS = {
    "Positive": (213, 94, 0),
    "Negative": (0, 114, 178),
    "Tumor": (0, 158, 115),
    "Stroma": (230, 159, 0),
    "Immune cells": (204, 121, 167),
    REGION: (86, 180, 233),
    HOT_SPOT: (0, 0, 0),
    SAMPLE: (0, 0, 0),
}
# Where other programs put an object's class.
_CLASS_KEYS = ("classification", "class", "class_name", "className", "label", "category")
_EXPORT = "In QuPath, use File > Export objects as GeoJSON."


def read_geojson(path: Path) -> Drawing:
    """Return the file's objects, in QuPath's coordinates."""
    stored, drawing = read_json(path), Drawing([], [])
    if not isinstance(stored, dict | list):
        raise bad_input("GeoJSON", "other JSON", _EXPORT, path)
    number = 0
    try:
        for number, entry in enumerate(_features(stored), 1):  # noqa: B007 (the error names it)
            _add(drawing, entry, path)
    except (AttributeError, IndexError, KeyError, TypeError, ValueError, shapely.errors.ShapelyError):
        raise bad_input("GeoJSON features with a geometry", f"none in object {number}", _EXPORT, path) from None
    return drawing


@lru_cache(maxsize=2)
def _cached(path: Path, _changed: int) -> Drawing:
    """Parse a file once, since it serves every core of an array."""
    return read_geojson(path)


def read_objects(path: Path) -> list[Shape]:
    """Return what was drawn, other than cores, in QuPath's coordinates."""
    return _cached(path, path.stat().st_ctime_ns).shapes


def read_cores(path: Path) -> list[Core]:
    """Return the cores of a tissue microarray, and none for any other file. Only a file with cores is parsed."""
    if not any(holds_text(path, kind) for kind in _CORE_KINDS):
        return []
    cores = _cached(path, path.stat().st_ctime_ns).cores
    names = [core.name for core in cores]
    if "" in names or len(set(names)) < len(names):
        found = "one without" if "" in names else f"{max(names, key=names.count)!r} twice"
        raise bad_input("a name of its own for each core", found, "In QuPath, use TMA > Relabel TMA grid.", path)
    return cores


def find_core(path: Path, name: str) -> Core:
    """Return the core of this name, or refuse the file if that core is absent or marked as missing."""
    core = next((core for core in read_cores(require_file(path)) if core.name == name), None)
    if core is None or core.is_missing:
        found = "one that is marked as missing" if core else "no such core"
        raise bad_input(f"the core {name!r}", found, "Correct `core`, or give the row an `exclude_reason`.", path)
    return core


def _features(stored: Any) -> Iterator[Feature]:
    """Yield every object, including the children that an export of the hierarchy nests in their parents."""
    if isinstance(stored, list):
        for entry in stored:
            yield from _features(entry)
    elif isinstance(stored, dict) and ("features" in stored or "root" in stored):
        yield from _features(stored.get("features", stored.get("root")))
    else:
        yield stored
        properties = stored.get("properties") or {}
        yield from _features(properties.get("childObjects") or properties.get("children") or [])


def _add(drawing: Drawing, entry: Feature, path: Path) -> None:
    properties = entry.get("properties") or {}
    # Up to QuPath 0.2 the kind was the feature's id, and in 0.3 it was `object_type`.
    kind = str(properties.get("objectType") or properties.get("object_type") or entry.get("id", ""))
    plain_kind = kind.casefold().removeprefix("path").removesuffix("object")
    stated = next((properties[key] for key in _CLASS_KEYS if properties.get(key) is not None), "")
    stated = stated.get("name") or ": ".join(stated.get("names", [])) if isinstance(stated, dict) else str(stated)
    own_name = str(properties.get("name") or "")
    # Mastos's own marks of where the score was highest, or was counted, say nothing about what the tissue is.
    if plain_kind == "root" or (stated in _OWN_MARKS and _OWN_MARKS[stated] in str(properties.get("measurements"))):
        return
    geometry = shape(entry.get("geometry", entry))
    if kind in _CORE_KINDS:
        notes = properties.get("metadata") or {}
        # Before QuPath 0.4, a core's case was its "Unique ID".
        case_id = str(notes.get("Case ID") or notes.get("Unique ID") or "").strip()
        is_missing = bool(properties.get("isMissing")) or is_cut_out(stated)
        drawing.cores.append(Core(geometry, own_name.strip(), case_id, is_missing))
        return
    is_detection, nucleus = plain_kind in ("detection", "cell", "tile"), entry.get("nucleusGeometry")
    name = stated.strip() if is_detection and stated else class_of(stated, own_name, path)
    drawing.shapes.append(Shape(closed(geometry, name, path), name, is_detection, shape(nucleus) if nucleus else None))


def feature(geometry: dict[str, Any], kind: Kind, class_name: str = "", **properties: Any) -> Feature:
    """Return one object, for a geometry that is known to be a point or a valid polygon."""
    classified = {"classification": {"name": class_name, "color": _COLOURS[class_name]}} if class_name else {}
    return {"type": "Feature", "geometry": geometry, "properties": {"objectType": kind, **classified, **properties}}


def area(geometry: BaseGeometry, kind: Kind, class_name: str, **properties: Any) -> list[Feature]:
    """Return the object for an area, or none if it is empty. QuPath rejects invalid polygons and mixed geometries."""
    valid = shapely.get_parts(shapely.get_parts(shapely.make_valid(geometry)))
    polygons = shapely.set_precision(shapely.union_all(valid[shapely.area(valid) > 0]), 0.01)
    return [feature(mapping(polygons), kind, class_name, **properties)] if polygons.area else []


def points(xy: object, class_name: str, **properties: Any) -> list[Feature]:
    """Return one annotation of all the points, or none if there are none."""
    places = np.reshape(np.asarray(xy, float), (-1, 2)).round(2).tolist()
    geometry = {"type": "MultiPoint", "coordinates": places}
    return [feature(geometry, "annotation", class_name, **properties)] if places else []


def rectangle(x: float, y: float, width: float, height: float) -> dict[str, Any]:
    """Return the GeoJSON geometry of a rectangle."""
    corners = [(x, y), (x + width, y), (x + width, y + height), (x, y + height), (x, y)]
    return {"type": "Polygon", "coordinates": [[[round(float(a), 2), round(float(b), 2)] for a, b in corners]]}


def write_features(path: Path, features: Iterable[Feature], corner: tuple[float, float] = (0, 0)) -> None:
    """Stream the objects to a file, as a slide may have millions. `corner` is where their 0, 0 lies for QuPath."""

    def moved(places: Any) -> Any:
        if isinstance(places[0], int | float):
            return [round(value + shift, 2) for value, shift in zip(places, corner, strict=True)]
        return [moved(inner) for inner in places]

    with atomic(path) as temporary, temporary.open("w", encoding="utf-8", newline="\n") as stream:
        stream.write('{"type":"FeatureCollection","features":[')
        for number, entry in enumerate(features):
            if any(corner):
                entry["geometry"]["coordinates"] = moved(entry["geometry"]["coordinates"])
            stream.write((",\n" if number else "\n") + json.dumps(entry, separators=(",", ":"), allow_nan=False))
        stream.write("\n]}\n")
