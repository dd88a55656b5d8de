"""How a Ki67 slide was stained and scanned, and the corrections that let detectors see all slides alike.

Laboratories differ in their counterstain, tumours in the size of their nuclei, and a stated scale may be wrong. Each of
these would move a score, so both are measured on a sample of the slide, and brought to a usual value.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from PIL import Image, ImageFilter
from scipy import fft, ndimage

from mastos.core.arrays import Array, Bools, Floats
from mastos.pathology.ki67.nuclei.annotations import LARGEST_FIELD_MM2
from mastos.pathology.slides.artefacts import folds_between_nuclei
from mastos.pathology.slides.colour import WHITE, Recolouring
from mastos.pathology.slides.morphology import across
from mastos.pathology.slides.slide import Slide
from mastos.pathology.slides.stain import H_DAB
from mastos.pathology.slides.tiles import downsample_to
from mastos.pathology.slides.tissue import Tissue

USUAL_COUNTERSTAIN = 0.7
_MOST_GAIN, _MOST_ZOOM = 5.0, 2.2
# Correcting a whole slide takes time, and the detectors bear this much.
_GAIN_BORNE_BY_A_SLIDE, _ZOOM_BORNE_BY_A_SLIDE = 1.25, 1.4
_MOST_ROUNDS, _NEAR_ENOUGH = 4, 1.02
# Any closer, and the chromatin of pale nuclei would pass for ever smaller nuclei.
_CLOSEST_MEASURE = 0.62
_MPP, _SAMPLE_UM, _WHOLE_UM = 0.5, 160, 400
_SAMPLES, _MM2_A_SAMPLE = (4, 16), 1.0
# Light that strays into dark pixels. With it, densities stay finite.
_FLARE = 8.0
_BROWN, _FULLY_BROWN, _BLACK = 0.25, 0.5, 2.5
_DIAMETERS_UM = np.geomspace(1.5, 60, 80)


@dataclass(frozen=True)
class Staining:
    """What a sample of a slide's tissue shows. A measure is NaN if there is nothing to take it on."""

    counterstain: float = math.nan
    """The optical density of haematoxylin in the darkest nuclei that have no DAB."""
    nucleus_um: float = math.nan
    """The commonest diameter of what is stained, at the stated scale."""


@dataclass(frozen=True)
class Corrected:
    """A slide as detectors are to see it."""

    slide: Slide
    """Its counterstain is of the usual strength."""
    zoom: float = 1
    """How much more coarsely it is to be read than its scale says, so that its nuclei are as a detector knows them."""
    staining: Staining = field(default_factory=Staining)


def corrected(tissue: Tissue, wanted: Bools, nucleus_um: float | None = None) -> Corrected:
    """Return a slide with its corrections, which are measured on the `wanted` part of its overview.

    It is zoomed for a detector that knows nuclei of `nucleus_um`, if that is given.
    """
    staining, zoom = _staining(tissue, wanted, 1), 1.0
    is_field = wanted.size * tissue.overview.mpp**2 <= LARGEST_FIELD_MM2 * 1e6
    borne = _NEAR_ENOUGH if is_field else _ZOOM_BORNE_BY_A_SLIDE
    # Both measures depend a little on the scale that they are taken at, so they are taken again at each new one.
    for _ in range(_MOST_ROUNDS):
        if 1 / borne < (better := _zoom(staining, nucleus_um)) / zoom < borne:
            break
        staining, zoom, borne = _staining(tissue, wanted, max(better, _CLOSEST_MEASURE)), better, _NEAR_ENOUGH
    gain = USUAL_COUNTERSTAIN / max(staining.counterstain, USUAL_COUNTERSTAIN / _MOST_GAIN)
    if math.isnan(gain) or (not is_field and 1 / _GAIN_BORNE_BY_A_SLIDE < gain < _GAIN_BORNE_BY_A_SLIDE):
        return Corrected(tissue.slide, zoom, staining)
    return Corrected(tissue.slide.recoloured(_counterstained(gain)), zoom, staining)


def _zoom(staining: Staining, nucleus_um: float | None) -> float:
    if nucleus_um is None or math.isnan(staining.nucleus_um):
        return 1
    return float(np.clip(staining.nucleus_um / nucleus_um, 1 / _MOST_ZOOM, _MOST_ZOOM))


def _amounts(pixels: Array) -> Floats:
    """Return the haematoxylin, the DAB and the rest in white-balanced pixels, along the last axis."""
    density = np.log(np.float32(WHITE + _FLARE) / (pixels + np.float32(_FLARE)))
    return density @ np.linalg.inv(H_DAB).T.astype(np.float32)


def _counterstained(gain: float) -> Recolouring:
    """Return what multiplies the haematoxylin by `gain`, and leaves the DAB as it is."""
    steps = np.linspace(0, 255, 33)
    colours = np.stack(np.meshgrid(steps, steps, steps, indexing="ij")[::-1], axis=-1).reshape(-1, 3)
    changed = (WHITE + _FLARE) * np.exp(-(_amounts(colours) * [gain, 1, 1]) @ H_DAB.T) - _FLARE
    table = ImageFilter.Color3DLUT(len(steps), (changed / 255).clip(0, 1).astype(np.float32))
    return lambda picture: picture.filter(table)


def _staining(tissue: Tissue, wanted: Bools, zoom: float) -> Staining:
    samples = [(_amounts(pixels), usable) for pixels, usable in _samples(tissue, wanted, zoom)]
    blue = np.concatenate([np.zeros(0), *(_without_dab(*sample) for sample in samples)])
    if not len(blue):
        return Staining()
    counterstain = max(float(np.percentile(blue, 99.5)), 0)
    per_nucleus = 1 / np.array([max(counterstain, USUAL_COUNTERSTAIN / _MOST_GAIN), _FULLY_BROWN], np.float32)
    stains = (usable * (amounts[..., :2].clip(0) @ per_nucleus) for amounts, usable in samples)
    energy = np.sum(list(map(_blob_energy, stains)), axis=0)
    if energy.max() < 1e-6:
        return Staining(counterstain)
    # Nests of cells are blobs too, so larger sizes count for less. The power picks out the peak.
    weights = (energy * _DIAMETERS_UM**-0.6 / energy.max()) ** 8
    return Staining(counterstain, zoom * float(np.exp(np.average(np.log(_DIAMETERS_UM), weights=weights))))


def _samples(tissue: Tissue, wanted: Bools, zoom: float) -> list[tuple[Array, Bools]]:
    """Return a small field whole, or else squares from all over the wanted tissue, each with its usable pixels."""
    slide, overview, scale = tissue.slide, tissue.overview, downsample_to(tissue.slide, _MPP * zoom)
    size = extent = np.array(slide.size_at(scale))
    corners = np.zeros((int(wanted.any()), 2), int)
    if wanted.any() and max(slide.bounds.size) * slide.mpp > _WHOLE_UM:
        count = int(np.clip(wanted.sum() * (overview.mpp / 1000) ** 2 / _MM2_A_SAMPLE, *_SAMPLES))
        # The darker tissue has the nuclei. Fat and loose stroma would pass for a faint counterstain.
        light = ndimage.uniform_filter(overview.pixels[..., 0], across(_SAMPLE_UM / 2, overview.mpp))
        places = np.argwhere(wanted & (light <= np.median(light[wanted])))[:, ::-1]
        # Steps of the golden ratio fall into no pattern with the rows.
        centres = places[((0.5 + 0.618034 * np.arange(count)) % 1 * len(places)).astype(int)] + 0.5
        size = np.minimum(extent, round(_SAMPLE_UM / _MPP))
        corners = np.clip(centres * overview.downsample / scale - size / 2, 0, extent - size).astype(int)
    samples = []
    for corner in corners:
        pixels, damaged = slide.salvage(tuple(corner.tolist()), tuple(size.tolist()), scale)
        x, y = (
            np.minimum((start + np.arange(length)) * scale / overview.downsample, side - 1).astype(int)
            for start, length, side in zip(corner, size, wanted.shape[::-1], strict=True)
        )
        # A fold would pass for a strong counterstain, and for one huge nucleus.
        folds = Image.fromarray(folds_between_nuclei(pixels, _MPP)).resize(pixels.shape[1::-1])
        samples.append((pixels, ~damaged & wanted[np.ix_(y, x)] & ~np.asarray(folds)))
    return samples


def _without_dab(amounts: Floats, usable: Bools) -> Floats:
    """Return the haematoxylin of the pixels away from DAB, whose darkest parts are black, and pass for both stains."""
    blue, brown = (ndimage.uniform_filter(amounts[..., stain], 3) for stain in (0, 1))
    # Some of a strong counterstain is taken for DAB, since no two laboratories' blue is the same.
    is_brown = (brown > _BROWN) & (brown > 0.25 * blue) | (blue + 2 * brown > _BLACK)
    # Bare glass is left out, so that it does not matter how much of it a sample shows.
    is_bare = ndimage.morphological_gradient(blue, 7) < 0.005
    return blue[usable & ~is_bare & ~ndimage.maximum_filter(is_brown, 5) & (brown < 0.5 * blue + 0.1)]


def _blob_energy(stain: Floats) -> Floats:
    """Return how much of the picture's contrast lies in round blobs of each diameter, by a Laplacian of Gaussian."""
    # Pale chromatin is filled in, and fibres and nucleoli are taken out, so that neither passes for small nuclei.
    nuclei = ndimage.grey_closing(ndimage.gaussian_filter(np.minimum(stain, 1.3), 1), 3)
    nuclei = ndimage.grey_opening(nuclei, 7).clip(0.25, 1)
    power = np.abs(fft.rfft2(nuclei - nuclei.mean())) ** 2 / nuclei.size
    frequency = np.hypot(fft.fftfreq(nuclei.shape[0], _MPP)[:, None], fft.rfftfreq(nuclei.shape[1], _MPP))
    rings = np.bincount((400 * frequency).astype(int).ravel(), power.ravel())
    # A disc answers best to the Gaussian whose standard deviation is its diameter divided by √8.
    phase = (2 * np.pi * (np.arange(len(rings)) + 0.5) / 400 * _DIAMETERS_UM[:, None]) ** 2 / 8
    return (phase**2 * np.exp(-phase)) @ rings
