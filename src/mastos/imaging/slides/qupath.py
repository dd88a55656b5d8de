"""QuPath's GeoJSON, in and out. QuPath counts pixels from the corner of the scanned area, not of the image."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import shapely
from shapely.geometry import shape
from shapely.geometry.base import BaseGeometry

from mastos.runtime.errors import bad_input
from mastos.runtime.files import atomic, read_json

HOT_SPOT = "Hot spot"
_EXPORT = "In QuPath, use File > Export objects as GeoJSON."


@dataclass(frozen=True)
class Shape:
    geometry: BaseGeometry
    """In QuPath's coordinates."""
    name: str
    """Its class, or nothing."""
    is_detection: bool
    nucleus: BaseGeometry | None


def read_shapes(path: Path) -> list[Shape]:
    stored = read_json(path)
    features = stored.get("features", [stored]) if isinstance(stored, dict) else stored
    if not isinstance(features, list):
        raise bad_input("GeoJSON", "other JSON", _EXPORT, path)
    shapes = []
    for number, feature in enumerate(features, 1):
        try:
            shapes.append(_shape(feature))
        except (AttributeError, IndexError, KeyError, TypeError, ValueError, shapely.errors.ShapelyError):
            raise bad_input("GeoJSON features with a geometry", f"none in object {number}", _EXPORT, path) from None
    # A mark of where a score was highest says nothing about what the tissue is.
    return [shape for shape in shapes if shape.name != HOT_SPOT]


def _shape(feature: dict[str, Any]) -> Shape:
    properties = feature.get("properties") or {}
    named = properties.get("classification") or ""
    name = named if isinstance(named, str) else named.get("name") or ": ".join(named.get("names", []))
    # QuPath's counting tool names its points more often than it classifies them.
    name = name or (properties.get("name") or "") * ("Point" in feature.get("geometry", feature)["type"])
    # Up to QuPath 0.2 the kind was the feature's id, and in 0.3 it was `object_type`.
    kind = str(properties.get("objectType") or properties.get("object_type") or feature.get("id", "")).casefold()
    geometry, nucleus = shape(feature.get("geometry", feature)), feature.get("nucleusGeometry")
    return Shape(
        geometry if geometry.is_valid else shapely.make_valid(geometry),
        name.strip(),
        kind.removeprefix("path").removesuffix("object") in ("detection", "cell", "tile"),
        shape(nucleus) if nucleus else None,
    )


def feature(geometry: dict[str, Any], kind: str, **properties: Any) -> dict[str, Any]:
    """`kind` is annotation, detection or tile."""
    return {"type": "Feature", "geometry": geometry, "properties": {"objectType": kind, **properties}}


def rectangle(x: float, y: float, width: float, height: float) -> dict[str, Any]:
    corners = [(x, y), (x + width, y), (x + width, y + height), (x, y + height), (x, y)]
    return {"type": "Polygon", "coordinates": [[[round(float(a), 2), round(float(b), 2)] for a, b in corners]]}


def write_features(path: Path, features: Iterable[dict[str, Any]]) -> None:
    """One at a time, as a slide may have millions."""
    with atomic(path) as temporary, temporary.open("w", encoding="utf-8", newline="\n") as stream:
        stream.write('{"type":"FeatureCollection","features":[')
        for number, entry in enumerate(features):
            stream.write(f"{',' * bool(number)}\n{json.dumps(entry, separators=(',', ':'), allow_nan=False)}")
        stream.write("\n]}\n")
