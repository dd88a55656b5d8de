"""Runs every network on the CPU and on the stand-in, and prints what came of each as JSON."""

import json
import sys
import traceback

import numpy as np
import pytest
import torch

from mastos.core.device import tried_gpus
from tests.gpu import stand_in
from tests.gpu.networks import NETWORKS


def fault_of(attempt):
    try:
        attempt()
    except (RuntimeError, TypeError) as error:
        return str(error)
    return ""


def compared(network):
    expected = network()
    stand_in.operations.clear()
    with pytest.MonkeyPatch.context() as patch, stand_in.refusing(torch.float64):
        patch.setattr("mastos.core.compute.accelerator", lambda: (stand_in.NAME, 1))
        try:
            found = network()
        except Exception:  # noqa: BLE001 (it is this network's result)
            return {"fault": traceback.format_exc()}
    gap = float(np.abs(found - expected).max() / np.abs(expected).max())
    return {"fault": "", "gap": gap, "operations": sorted(map(str, stand_in.operations))}


if __name__ == "__main__":
    there = torch.ones(2, device=stand_in.DEVICE)
    refusals = {"mixed": fault_of(lambda: there + torch.ones(2)), "numpy": fault_of(there.numpy)}
    with stand_in.refusing(torch.float64):
        refusals["float64"] = fault_of(there.double)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mastos.core.compute.accelerator", lambda: (stand_in.NAME, 1))
        doctor = tried_gpus()
    networks = {name: compared(NETWORKS[name]) for name in sys.argv[1:] or NETWORKS}
    print(json.dumps({"refusals": refusals, "doctor": doctor, "networks": networks}))
