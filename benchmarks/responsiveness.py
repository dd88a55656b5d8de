"""How long small changes take on the synthetic demo, and which stages they rerun."""

import re
import statistics
import sys

import pandas as pd
from common import Study, against, call, work_folder


def reran(output: str) -> set[str]:
    return {name.rpartition(":")[2].partition("@mammo")[0] for name in re.findall(r"Running stage '(.+?)'", output)} - {
        "fingerprint"
    }


def main() -> bool:
    study = Study(work_folder(__doc__) / "demo", demo=True)
    full = study.repro()[1]
    print(f"First run: {full:.0f} s")

    def median(*command: str) -> float:
        return statistics.median(call(study.root, *command)[1] for _ in range(5))

    helped, bare = median("mastos", "--help"), median(sys.executable, "-c", "pass")
    idle, dvc = median("dvc", "repro"), median("dvc", "status")
    met = [
        against(f"mastos --help, seconds ({helped / bare:.1f} × a bare Python)", helped, "under 1", helped < 1),
        against(f"dvc repro with no change, seconds ({idle / dvc:.1f} × dvc status)", idle, "under 5", idle < 5),
    ]

    study.policy.write_text(study.policy.read_text().replace("0.70", "0.72"))
    output, seconds = study.repro()
    met.append(
        against(
            f"A policy change reran {reran(output)}; share of the first run",
            seconds / full,
            "the gate only",
            reran(output) == {"gate"},
        )
    )

    cases = pd.read_csv(study.data / "cases.csv", dtype=str)
    added = cases[cases["site"] == "island"].head(1).assign(case_id="new", patient_id="new", file="new.pgm")
    original = (study.data / cases.loc[added.index[0], "file"]).read_bytes()
    (study.data / "new.pgm").write_bytes(original[:-2] + b"\x00\x01")
    pd.concat([added, cases]).to_csv(study.data / "cases.csv", index=False)
    output, seconds = study.repro()
    quiet = not reran(output) & {"train", "features@development"}
    met.append(
        against(
            f"A new external case reran {sorted(reran(output))}; share of the first run",
            seconds / full,
            "no training",
            quiet,
        )
    )
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
