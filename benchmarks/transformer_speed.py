"""From a 40× slide to its bag by DINOv2-small at 224 px, as whole commands: Mastos and a plain loop."""

import os
import sys

from assembled import write_he_slide
from common import against, work_folder
from encode_speed import HERE, baseline, mastos

from mastos.pathology.subtype.bags.fetching import cosines

NAME, TILES = "vit_small_patch14_dinov2.lvd142m", 500


def main() -> bool:
    os.environ |= {"MASTOS_DEVICE": "cpu", "CUDA_VISIBLE_DEVICES": ""}
    work = work_folder(__doc__)
    (params := work / "params.yaml").write_text(
        f"slide_subtype: {{encoder: {{name: {NAME}, recipe: {{input_px: 224}}}}}}"
    )
    write_he_slide(slide := work / "slide.svs", TILES)
    own = mastos(work, slide, "fp32", "--params", params)
    plain = baseline(
        "The plain loop", work, sys.executable, HERE / "plain_loop.py", NAME, slide, work / "fp32" / "slide.h5"
    )
    print(
        f"Times the plain loop: {own.rate / plain.rate:.2f}, and {own.first_rate / plain.rate:.2f} on the first start."
    )
    least = cosines(own.features, plain.features).min()
    return against("The least cosine to its features, less 1", least - 1, "-0.001", least >= 0.999)


if __name__ == "__main__":
    sys.exit(not main())
