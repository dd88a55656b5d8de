import pandas as pd

from mastos.study.looks import ledger_of
from mastos.study.study import read_study


def test_a_plan_needs_no_held_out_result_and_takes_no_look(three_models, work_in_copy_of, mastos):
    study = work_in_copy_of(three_models)
    study.policy.write_text("{min_patients: 6000, checks: [{check: auroc, at_least: 0.7}]}")
    looks = ledger_of(read_study().endpoint(study.task)).read()
    pd.read_csv(study.outputs / "predictions.csv").assign(cohort="internal").to_csv("renamed.csv", index=False)
    refused = mastos("plan", "--predictions", "renamed.csv", "--policy", study.policy)
    assert (refused.code, "held-out patients of" in refused.err) == (2, True)

    for name in ("predictions.csv", "verdict.json", "manifests/external.csv"):
        (study.outputs / name).unlink()
    done = mastos("plan", study.task, "--cohorts", 40)
    assert done.out.startswith("Plan for 6,000 patients, with 3,000 at each of 2 sites")
    assert "from 60 out-of-fold patients" in done.out
    assert "SECRET" not in done.out
    assert ledger_of(read_study().endpoint(study.task)).read() == looks
