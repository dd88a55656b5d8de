"""Synthetic slides whose truth is known."""

import json
import zlib

import numpy as np
import shapely
import tifffile
from PIL import Image
from scipy import ndimage

GLASS = 243


def tissue(height, width, seed=0, strength=1.0, stains=((0.65, 0.70, 0.29), (0.07, 0.99, 0.35))):
    """Dark dots on a mottled pink ground."""
    random = np.random.default_rng(seed)
    first, second = (ndimage.gaussian_filter(random.normal(size=(height, width)), blur) for blur in (4, 3))
    nuclei = np.clip(4 * (first / first.std() - 1), 0, 1)
    density = (
        1.4 * nuclei[..., None] * stains[0] + ((1 - nuclei) * (0.5 + second / second.std() / 8))[..., None] * stains[1]
    )
    return np.rint(GLASS * np.exp(-strength * density)).clip(0, 255).astype(np.uint8)


def on_glass(height, width, *pieces):
    """Each piece is x, y and its pixels."""
    pixels = np.full((height, width, 3), GLASS, np.uint8)
    for x, y, piece in pieces:
        pixels[y : y + piece.shape[0], x : x + piece.shape[1]] = piece
    return pixels


def write_svs(path, pixels, mpp=0.5, downsamples=(1, 4), compression="zlib"):
    header = "Aperio Synthetic" + (f"|MPP = {mpp}" if mpp else "")
    with tifffile.TiffWriter(path) as tiff:
        for downsample in downsamples:
            level = np.asarray(Image.fromarray(pixels).reduce(downsample))
            tiff.write(level, tile=(256, 256), compression=compression, description=header, metadata=None)
    return path


def write_leica(path, pixels, x, y, mpp=0.5):
    """Leica's format puts a scan somewhere on a larger, unscanned glass, which OpenSlide reports as bounds."""
    height, width, nm = *pixels.shape[:2], round(mpp * 1000)
    description = f"""<?xml version="1.0"?><scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">
        <collection sizeX="{(2 * x + width) * nm}" sizeY="{(2 * y + height) * nm}"><barcode>MA==</barcode><image>
        <pixels sizeX="{width}" sizeY="{height}"><dimension sizeX="{width}" sizeY="{height}" r="0" ifd="0"/></pixels>
        <view sizeX="{width * nm}" sizeY="{height * nm}" offsetX="{x * nm}" offsetY="{y * nm}"/>
        <scanSettings><objectiveSettings><objective>20</objective></objectiveSettings><illuminationSettings>
        <illuminationSource>brightfield</illuminationSource></illuminationSettings></scanSettings>
        </image></collection></scn>"""
    scale = {"resolution": (1e4 / mpp,) * 2, "resolutionunit": "CENTIMETER"}
    tifffile.imwrite(path, pixels, tile=(256, 256), description=description, metadata=None, bigtiff=True, **scale)
    return path


def damage(path, tiles, page=0):
    with tifffile.TiffFile(path) as tiff:
        spans = [(tiff.pages[page].dataoffsets[n], tiff.pages[page].databytecounts[n]) for n in tiles]
    with path.open("r+b") as stream:
        for offset, count in spans:
            stream.seek(offset)
            stream.write(b"\x17" * count)


def outline(x, y, width, height, name=None, kind="annotation"):
    ring = [[x, y], [x + width, y], [x + width, y + height], [x, y + height], [x, y]]
    properties = {"objectType": kind} | ({"classification": {"name": name, "color": [200, 0, 0]}} if name else {})
    return {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [ring]}, "properties": properties}


def write_geojson(path, *features):
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


def write_encoder(folder, architecture="test_resnet", seed=0, **arguments):
    """An untrained timm model in the hub's layout, with a normalisation of its own."""
    import timm
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(seed)
    stated = {"input_size": (3, 64, 64), "mean": (0.7, 0.6, 0.7), "std": (0.2, 0.25, 0.15), "interpolation": "bilinear"}
    network = timm.create_model(architecture, pretrained_cfg_overlay=stated, **arguments).eval()
    folder.mkdir(exist_ok=True)
    config = stated | {name: network.pretrained_cfg[name] for name in ("classifier", "first_conv", "num_classes")}
    (folder / "config.json").write_text(json.dumps({"architecture": architecture, "pretrained_cfg": config}))
    save_file(network.state_dict(), folder / "model.safetensors")
    return network


def named(name, x, y, width, height, class_name=None):
    feature = outline(x, y, width, height, class_name)
    feature["properties"]["name"] = name
    return feature


def line(points, class_name=None):
    return outline(0, 0, 1, 1, class_name) | {"geometry": {"type": "LineString", "coordinates": points}}


def core(name, x, y, width, height, case_id=None, missing=False):
    feature = named(name, x, y, width, height)
    feature["properties"] |= {"objectType": "tmaCore", "isMissing": missing}
    feature["properties"] |= {"metadata": {"Case ID": case_id}} if case_id else {}
    return feature


def write_sparse_tiff(path, pixels, x, y, mpp=0.5):
    """A generic TIFF whose tiles above and left of the pixels were never written. `x` and `y` are whole tiles."""
    whole = on_glass(y + pixels.shape[0], x + pixels.shape[1], (x, y, pixels))
    tiles = (
        zlib.compress(whole[top : top + 256, left : left + 256].tobytes()) if top >= y and left >= x else b""
        for top in range(0, whole.shape[0], 256)
        for left in range(0, whole.shape[1], 256)
    )
    scale = {"resolution": (1e4 / mpp,) * 2, "resolutionunit": "CENTIMETER"}
    layout = {"shape": whole.shape, "dtype": np.uint8, "tile": (256, 256), "compression": "zlib", "metadata": None}
    tifffile.imwrite(path, tiles, **layout, **scale)
    return path


def as_qupath_reads(path):
    """The file's features, once they have met the conditions of QuPath's own parser."""
    features = json.loads(path.read_text())["features"]
    for feature in features:
        assert feature["properties"]["objectType"] in ("annotation", "detection", "tile")
        assert "coordinates" in feature["geometry"]
        geometry = shapely.geometry.shape(feature["geometry"])
        assert geometry.is_valid
        assert not geometry.is_empty
        if "classification" in feature["properties"]:
            assert [type(channel) for channel in feature["properties"]["classification"]["color"]] == [int] * 3
    return features
