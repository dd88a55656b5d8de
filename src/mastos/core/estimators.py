"""The scikit-learn estimators in bundles of formats 1 to 4, read as data.

skops wrote those files. Its loader builds whichever of scikit-learn's classes a file names, with any attributes, and
their compiled code trusts the indices that it is given. Here nothing that a file names is imported, built or called.
"""

import io
import json
import zipfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from mastos.core.errors import bad_input

_ESTIMATORS = {"Pipeline", "SimpleImputer", "QuantileTransformer", "StandardScaler", "SVC", "GaussianNB"}
_ESTIMATORS |= {"LogisticRegression", "RandomForestClassifier", "DecisionTreeClassifier", "Tree"}


def read_estimators(path: Path) -> Any:
    """Return the content of a skops file. An estimator comes as its attributes, with its class's name as `kind`."""

    def plain(node: dict[str, Any]) -> Any:
        match node["__loader__"]:
            case "JsonNode":
                return json.loads(node["content"])
            case "DictNode":
                return {name: plain(inner) for name, inner in node["content"].items()}
            case "ListNode" | "TupleNode":
                return [plain(inner) for inner in node["content"]]
            case "DTypeNode":
                return None
            case "NdArrayNode" if node["type"] == "numpy":
                with archive.open(node["file"]) as stream:
                    return np.lib.format.read_array(stream, allow_pickle=False)
            case "ObjectNode" | "TreeNode" if node["__class__"] in _ESTIMATORS:
                return SimpleNamespace(**plain(node["content"]), kind=node["__class__"])
        found = f"{node['__module__']}.{node['__class__']}"
        raise bad_input("only the estimators that Mastos fits", found, "Do not use this bundle.", path)

    with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as archive:
        return plain(json.loads(archive.read("schema.json")))
