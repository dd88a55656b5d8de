"""What lets a pathologist check a count: an overlay, a heterogeneity map, and GeoJSON for QuPath."""

from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

import shapely
from shapely.geometry.base import BaseGeometry

from mastos.cohort.files import ASSISTED
from mastos.core.raster import outline
from mastos.pathology.ki67.drawing import draw_cells, draw_hot_spot, draw_local_scores, draw_pieces
from mastos.pathology.ki67.nuclei.counting import Count
from mastos.pathology.ki67.nuclei.pieces import Piece
from mastos.pathology.ki67.nuclei.statistics import HotSpot, hot_spot, local_scores
from mastos.pathology.slides.outlines import qupath
from mastos.pathology.slides.pictures import BLACK, backdrop, tissue_canvas
from mastos.pathology.slides.region import region_mask
from mastos.pathology.slides.slide import Slide


def write_evidence(
    count: Count,
    pieces: list[Piece],
    region: BaseGeometry | None,
    hot_spot_cells: int | None,
    stem: Path,
    synthetic: bool,
) -> None:
    """Write the overlay, the heterogeneity map and the GeoJSON of a count, each as `stem` with a suffix."""
    slide, cells, overview = count.tissue.slide, count.cells, count.tissue.overview
    xy_um, shown = cells.xy * slide.mpp, backdrop(slide, overview)
    spot = hot_spot(xy_um, cells.positive, hot_spot_cells) if hot_spot_cells else None
    overlay, heat = (tissue_canvas(count.tissue, shown, count.shares if count.sample else None) for _ in range(2))
    draw_cells(overlay, cells, count.tumour, overview.downsample)
    draw_pieces(overlay, pieces)
    sampled = region_mask(count.sample.area, shown) if count.sample else None
    # A square may reach past a sample's windows, where nothing was counted.
    with nullcontext() if sampled is None else heat.only_within(sampled, shown.downsample):
        draw_local_scores(heat, local_scores(xy_um, cells.positive))
    for canvas, suffix in ((overlay, ".overlay.jpg"), (heat, ".heterogeneity.jpg")):
        if region is not None:
            canvas.outline(region_mask(region, shown), shown.downsample, BLACK, "region")
        if count.sample and sampled is not None:
            canvas.outline(sampled, shown.downsample, BLACK, f"sample: {count.sample.share:.0%} of the windows")
        draw_hot_spot(canvas, spot)
        canvas.save(stem.with_suffix(suffix), synthetic)
    qupath.write_features(stem.with_suffix(".geojson"), _features(slide, count, spot), slide.corner)


def _features(slide: Slide, count: Count, spot: HotSpot | None) -> Iterator[qupath.Feature]:
    if count.sample:
        # It has no outline of the tumour, as one within the sample alone would pass for the whole.
        measurements = {qupath.SAMPLE_SHARE: count.sample.share}
        yield from qupath.area(count.sample.area, "annotation", qupath.SAMPLE, measurements=measurements)
    elif count.tumour is not None and count.tumour.any():
        downsample = count.tissue.overview.downsample
        tumour = outline(count.tumour, downsample).simplify(0.75 * downsample)
        for part in shapely.get_parts(tumour.intersection(shapely.box(0, 0, *slide.bounds[2:]))):
            yield from qupath.area(part, "annotation", "Tumor", name=ASSISTED)
    if spot:
        circle = shapely.Point(spot.x / slide.mpp, spot.y / slide.mpp).buffer(spot.radius / slide.mpp)
        measurements = {qupath.HOT_SPOT_SCORE: spot.score, "Cells": len(spot.cells)}
        yield from qupath.area(circle, "annotation", qupath.HOT_SPOT, measurements=measurements)
    cells = count.cells
    for index, (xy, positive) in enumerate(zip(cells.xy.astype(float).round(1), cells.positive, strict=True)):
        class_name, named = "Positive" if positive else "Negative", {} if index else {"name": ASSISTED}
        drawn = []
        if cells.outline is not None:
            polygon = shapely.Polygon(cells.xy[index].astype(float) + cells.outline[index])
            drawn = qupath.area(polygon, "detection", class_name, **named)
        yield from drawn or [
            qupath.feature({"type": "Point", "coordinates": xy.tolist()}, "detection", class_name, **named)
        ]
