"""What int8 does to AUROC: the same mosaics through `dvc repro`, in each precision."""

from common import work_folder
from tile_mosaics import DESIGNS, measure

if __name__ == "__main__":
    work = work_folder(__doc__)
    for precision in ("fp32", "int8"):
        measure(work, DESIGNS[0], precision)
