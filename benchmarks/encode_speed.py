"""From a 40× slide to its bag on the CPU, as whole commands: Mastos, a plain loop and LazySlide."""

import os
import site
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from assembled import write_he_slide
from common import against, call, measured, work_folder

from mastos.pathology.subtype.bags.fetching import cosines
from mastos.pathology.subtype.bags.files import read_features

HERE = Path(__file__).parent
LAZYSLIDE = "lazyslide==0.13.0"
RESNET, TILES = "resnet50.tv_in1k", 2100


class Run(NamedTuple):
    features: np.ndarray
    rate: float
    """Tiles a second."""
    first_rate: float
    """The same on a machine's first start, which builds the encoder's graph."""


def mastos(work: Path, slide: Path, precision: str = "fp32", *options: object) -> Run:
    """As the others' weights are, its encoder's are already on the machine."""
    os.environ["MASTOS_CACHE"] = str(work / "cache")
    write_he_slide(small := work / "small.svs", 1)
    encode = ("mastos", "encode", "--precision", precision, *options, "--out")
    cold, warm = (measured(*encode, tempfile.mkdtemp(dir=work), small)[0] for _ in range(2))
    seconds, peak = measured(*encode, work / precision, slide)
    tiles = len(features := read_features(work / precision / f"{slide.stem}.h5"))
    print(
        f"Mastos, {precision}: {tiles} tiles in {seconds:.1f} s, {peak:.2f} GB. First start: {cold - warm:.1f} s more."
    )
    return Run(features, tiles / seconds, tiles / (seconds + cold - warm))


def baseline(name: str, work: Path, *command: object) -> Run:
    seconds, peak = measured(*command, work / "baseline.npy")
    features = np.load(work / "baseline.npy")
    print(f"{name}: {len(features)} tiles in {seconds:.1f} s and {peak:.2f} GB.", flush=True)
    return Run(features, len(features) / seconds, len(features) / seconds)


def against_plain_loop(work: Path, slide: Path) -> tuple[Run, Run, bool]:
    """Mastos's run, the loop's, and whether Mastos meets its targets."""
    own, bag = mastos(work, slide), work / "fp32" / f"{slide.stem}.h5"
    plain = baseline("The plain loop", work, sys.executable, HERE / "plain_loop.py", RESNET, slide, bag)
    least = cosines(own.features, plain.features).min()
    met = [
        against("Times the plain loop", own.rate / plain.rate, "3", own.rate >= 3 * plain.rate),
        against("The same with the first start", own.first_rate / plain.rate, "3", own.first_rate >= 3 * plain.rate),
        against("The least cosine to its features, less 1", least - 1, "-0.0001", least >= 0.9999),
    ]
    return own, plain, all(met)


def jpeg_2000(work: Path, rates: dict[str, float]) -> bool:
    """Whether the same pixels take little longer in JPEG 2000 than at these `rates` in JPEG, in each precision."""
    write_he_slide(slide := work / "jpeg-2000.svs", TILES, jpeg_2000=True)
    met = []
    for precision, most in (("fp32", 1.25), ("int8", 1.5)):
        ratio = rates[precision] / mastos(work, slide, precision).rate
        met.append(against(f"JPEG 2000 in {precision}, times as long as JPEG", ratio, f"{most} at most", ratio <= most))
    return all(met)


def lazyslide_python(folder: Path) -> Path:
    """An environment that sees this one's PyTorch, and installs the rest for itself."""
    if not (python := folder / "bin" / "python").exists():
        call(folder.parent, sys.executable, "-m", "venv", folder)
        (next(folder.glob("lib/*/site-packages")) / "outer.pth").write_text(site.getsitepackages()[0])
        call(folder, python, "-m", "pip", "install", LAZYSLIDE)
    return python


def main() -> bool:
    os.environ |= {"MASTOS_DEVICE": "cpu", "CUDA_VISIBLE_DEVICES": ""}
    work = work_folder(__doc__)
    python = lazyslide_python(work / "lazyslide")
    write_he_slide(slide := work / "slide.svs", TILES)
    (_, rate, _), (expected, plain_rate, _), met = against_plain_loop(work, slide)
    features, int8_rate, _ = mastos(work, slide, "int8")
    write_he_slide(warm_up := work / "warm-up.svs", 25)
    measured(python, HERE / "lazyslide_run.py", warm_up, work / "warm-up.npy")
    lazy_rate = baseline(LAZYSLIDE, work, python, HERE / "lazyslide_run.py", slide).rate
    alike = cosines(features, expected)
    print(f"int8's cosine to fp32: {alike.mean():.4f} on average, and {alike.min():.4f} at least.")
    return all(
        [
            met,
            jpeg_2000(work, {"fp32": rate, "int8": int8_rate}),
            against("Times LazySlide", rate / lazy_rate, "3", rate >= 3 * lazy_rate),
            against("int8, times the plain loop", int8_rate / plain_rate, "7", int8_rate >= 7 * plain_rate),
            against("int8, times LazySlide", int8_rate / lazy_rate, "7", int8_rate >= 7 * lazy_rate),
        ]
    )


if __name__ == "__main__":
    sys.exit(not main())
