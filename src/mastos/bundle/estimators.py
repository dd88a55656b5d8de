"""scikit-learn estimators in a bundle, stored with skops."""

import zipfile
from pathlib import Path
from typing import Any

from mastos.bundle.bundle import Bundle
from mastos.runtime.errors import bad_input

_FILE = "estimator.skops"
# Beyond what skops trusts by itself. Fixed here: a file never vouches for its own types.
_TRUSTED = ["numpy.dtype", "sklearn.tree._tree.Tree"]


def write_estimator(folder: Path, plain: dict[str, Any]) -> None:
    import skops.io

    skops.io.dump(plain, folder / _FILE, compression=zipfile.ZIP_DEFLATED)


def read_estimator(bundle: Bundle) -> dict[str, Any]:
    import skops.io
    from skops.io.exceptions import UntrustedTypesFoundException

    path = bundle.folder / _FILE
    try:
        return skops.io.load(path, trusted=_TRUSTED)
    except UntrustedTypesFoundException as error:
        raise bad_input("only the estimators that Mastos fits", str(error), "Do not use this bundle.", path) from None
