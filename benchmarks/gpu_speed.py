"""From a 40× slide of 10,000 tiles to its bag on a GPU, as whole commands: Mastos and a plain loop."""

import sys

import torch
from assembled import write_he_slide
from common import work_folder
from encode_speed import against_plain_loop


def main() -> bool:
    if not torch.cuda.is_available():
        print("Skipped: no GPU.")
        return True
    work = work_folder(__doc__)
    print(torch.cuda.get_device_name(), flush=True)
    write_he_slide(slide := work / "slide.svs", 10_000)
    return against_plain_loop(work, slide)[-1]


if __name__ == "__main__":
    sys.exit(not main())
