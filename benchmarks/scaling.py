"""Time and memory of `mastos encode` from one to ten times the slide's area, and the cohort."""

import os
import sys
from pathlib import Path

from assembled import write_he_slide
from common import against, measured, work_folder


def encode(work: Path, slides: int, tiles: int) -> tuple[float, float]:
    (folder := work / f"{slides}-of-{tiles}").mkdir()
    write_he_slide(folder / "0.svs", tiles)
    for number in range(1, slides):
        # One byte more makes another slide of the same work.
        (folder / f"{number}.svs").write_bytes((folder / "0.svs").read_bytes() + bytes(number))
    seconds, peak = measured("mastos", "encode", *folder.glob("*.svs"), "--precision", "int8", "--out", folder)
    print(f"{slides} slides of {tiles} tiles: {seconds:.1f} s, {peak:.2f} GB", flush=True)
    return seconds, peak


def main() -> bool:
    work, met = work_folder(__doc__), []
    os.environ["MASTOS_CACHE"] = str(work / "cache")
    encode(work, 1, 4)
    for name, *sizes in (("area", (1, 1), (1, 484), (1, 4840)), ("cohort", (2, 1), (6, 100), (60, 100))):
        (start, _), (seconds, peak), (more_seconds, more_peak) = (encode(work, *size) for size in sizes)
        seconds, more_seconds = seconds - start, more_seconds - start
        met += [
            against(
                f"Time, less the start, at ten times the {name}",
                more_seconds / seconds,
                "11 at most",
                more_seconds <= 11 * seconds,
            ),
            against(f"Memory at ten times the {name}", more_peak / peak, "1.2 at most", more_peak <= 1.2 * peak),
        ]
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
