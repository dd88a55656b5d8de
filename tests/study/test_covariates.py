"""A classifier with clinical covariates, from params.yaml to its report, its champion and its server."""

import json
import re
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import mastos as api
from mastos.core.bundle import open_bundle
from mastos.core.errors import InputError
from mastos.registry.bar import bar_for
from mastos.registry.connection import connect
from mastos.study import gate
from mastos.study.familiarity import UNUSUAL
from mastos.study.predicting import predict_held_out
from mastos.study.study import read_study
from mastos.validation.policy import read_policy
from tests.support.shortcuts import shortcuts
from tests.support.studies import TABLE_STUDY, TASK, Study, stages_of, write_feature_cohort

HOSTILE = "<script>x</script>"
TO_TRAIN = ("fingerprint", "split", "features development", "features external", "train")


@pytest.fixture(scope="module", autouse=True)
def quickly():
    with shortcuts():
        yield


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Synthetic: the image, age and status each carry part of the label. One held-out age is in days."""
    settings = {"covariates": ["Age", "status"], "external_sites": ["B", "C"]}
    settings |= {"decision": {"class": "malignant", "sensitivity": 0.9}}
    study = Study.new(tmp_path_factory.mktemp("covariates") / "trial", **TABLE_STUDY | settings)
    write_feature_cohort(study.data, {"A": 180, "B": 120, "C": 80})
    pd.read_csv(study.data / "features.csv").drop(columns="Strong").to_csv(study.data / "features.csv", index=False)
    cases, random = pd.read_csv(study.data / "cases.csv"), np.random.default_rng(1)
    positive = cases["label"] == "malignant"
    age = (random.normal(52, 9, 380) + 13 * positive).round().astype(int).astype(str)
    status = pd.Series(np.where(random.random(380) < 0.3 + 0.3 * positive, HOSTILE, "Pre"))
    age[3], age[379], status[5], status[200] = ">89", "21000", "SECRET kind", "PRE"
    cases.assign(age=age, status=status, weight=random.normal(70, 9, 380)).to_csv(study.data / "cases.csv", index=False)
    study.policy.write_text("min_coverage: 0.9\nchecks: [{check: auroc, at_least: 0.7}]")
    study.build()
    return study


def edit_cases(study, change):
    cases = pd.read_csv(study.data / "cases.csv", dtype=str)
    change(cases).to_csv(study.data / "cases.csv", index=False)


def held_out_rows(study):
    return pd.read_csv(study.data / "cases.csv").merge(pd.read_csv(study.data / "features.csv"))[180:]


def test_the_joined_model_is_judged_and_the_image_is_what_it_would_be_alone(study, mastos):
    table, card = study.table("predictions.csv"), study.json("model/bundle.json")
    internal = table[table["cohort"] == "internal"]
    assert internal["p_malignant"].tolist() == study.table("internal.csv")["p_malignant"].tolist()
    threshold = card["decision"]["target"]["threshold"]
    assert (internal.query("label == 'malignant'")["p_malignant"] >= threshold).mean() == 0.9
    assert [flag[:15] for flag in internal["flags"].dropna() if flag != UNUSUAL] == [
        "Age '>89' count",
        "status 'SECRET ",
    ]
    last = table.iloc[-1]
    assert (last["status"], "'21000'" in last["reason"], last.filter(like="malignant").count()) == ("failed", True, 0)
    assert "SECRET".casefold() not in json.dumps(card).casefold()

    study.set({"covariates": []})
    assert study.stages(mastos, *TO_TRAIN).code == 0
    alone, card = study.table("internal.csv"), study.json("model/bundle.json")
    assert alone["p_malignant"].tolist() == internal["image_alone_malignant"].tolist()
    assert (card["covariate_model"], alone.filter(like="alone").shape[1]) == (None, 0)


def test_the_report_compares_the_parts_as_scikit_learn_does(study):
    table, endpoint = study.table("predictions.csv").dropna(subset="predicted"), read_study(study.root).endpoint(TASK)
    judged = gate.judge(endpoint, read_policy(endpoint.policy))
    held_out, _, at_c, development = judged.parts
    columns = ["image_alone_malignant", "covariates_alone_malignant", "p_malignant"]

    def areas(rows):
        return [roc_auc_score(rows["label"] == "malignant", rows[column]) for column in columns]

    by_fold = np.mean([areas(rows) for _, rows in table.groupby("fold")], axis=0)
    external = table.query("cohort == 'external'")
    for parts, expected in (
        (held_out, areas(external)),
        (at_c, areas(table.query("site == 'C'"))),
        (development, by_fold),
    ):
        image, covariates, both = expected
        found = [parts.image, parts.covariates, parts.both, parts.image_adds, parts.covariates_add]
        assert [own.value for own in found] == pytest.approx([*expected, both - covariates, both - image])
    assert min(held_out.image_adds.low, held_out.covariates_add.low) > 0

    # A paired bootstrap gives about the same interval, and pairing makes it narrower than that of one AUROC.
    truth, random = (external["label"] == "malignant").to_numpy(), np.random.default_rng(0)
    wins = [own[truth, None] > own[~truth] for own in (external[column].to_numpy() for column in columns[::2])]
    gains = wins[1].astype(float) - wins[0]
    drawn = [gains[np.ix_(*(random.integers(0, n, n) for n in gains.shape))].mean() for _ in range(1000)]
    gain = held_out.covariates_add
    assert (gain.low, gain.high) == pytest.approx(np.quantile(drawn, [0.025, 0.975]), abs=0.006)

    page = (study.outputs / "report.html").read_text()
    assert all(said in page for said in ("The image adds to the covariates", f"{gain.value:+.3f}", "&lt;script&gt;"))
    assert "counts as the average in 1 of 180 cases" in page
    assert not re.search("<script>|secret", page, re.IGNORECASE)
    assert {figure["by"] for figure in study.json("verdict.json")["reported"]["subgroups"]} == {
        "age",
        "covariate_status",
        "weight",
    }


def test_it_is_plain_when_the_image_adds_nothing(study, mastos):
    features = pd.read_csv(study.data / "features.csv")
    features.drop(columns="weak").to_csv(study.data / "features.csv", index=False)
    said = study.stages(mastos, *stages_of(TASK)).out
    page = (study.outputs / "report.html").read_text()
    for text in (said, (study.outputs / "summary.md").read_text(), page[: page.index("<h2>")]):
        assert re.search("The image (adds nothing|is not shown to add anything)", text)


def test_only_a_named_column_of_a_development_case_reaches_training(study, mastos):
    def training_after(change):
        edit_cases(study, change)
        assert study.stages(mastos, "split").code == 0
        return study.json("manifests/summary.json")["training_sha256"]

    before = study.json("manifests/summary.json")["training_sha256"]
    # Not even a copy of the label in the held-out cases is looked at.
    leaked = lambda rows: rows["age"].where(rows["site"] == "A", rows["label"].map({"benign": "40", "malignant": "70"}))  # noqa: E731
    assert training_after(lambda rows: rows.assign(weight="1", height="2", age=leaked)) == before
    assert training_after(lambda rows: rows.assign(age=rows["age"].replace(">89", "88"))) != before


def test_check_and_split_refuse_with_the_cause_and_the_remedy(study, mastos):
    said = mastos("check").out
    assert re.search("No answer.*1 of the held-out cases, first in row 381", said)
    assert not re.search("21000|secret", said, re.IGNORECASE)
    edit_cases(study, lambda rows: rows.assign(outcome=rows["label"].str[0]))
    study.set({"covariates": ["outcome", "label", "site", "agee", "weak", "mask"]})
    for outcome in (mastos("check"), study.stages(mastos, "split")):
        causes = ("it alone tells malignant", "the label itself", "is the site", "`agee`", "a feature of", "its images")
        assert (outcome.code, [cause for cause in causes if cause not in outcome.err]) == (2, [])
    study.set({"covariates": "age"})
    assert "Write them as a list: [age]" in mastos("check").err


def test_what_ships_is_what_was_judged_and_a_champion_keeps_its_covariates(study, mastos, tmp_path):
    from mlflow.pyfunc import load_model

    assert "is now version 1" in mastos("promote").out
    judged, rows = study.table("predictions.csv")[180:], held_out_rows(study)
    assert mastos("predict", TASK, study.data / "cases.csv", "--out", tmp_path / "out").code == 2
    with connect(study.root) as registry:
        server = load_model(registry.client.get_model_version_by_alias(f"trial-{TASK}", "champion").source)
    request, model = rows.rename(columns={"age": "Age"}), api.load_model(study.outputs / "model")
    tables = [pd.read_csv(tmp_path / "out" / "predictions.csv")[180:], model.predict(rows[::-1])[::-1]]
    tables += [server.predict(request.astype({"Age": kind})) for kind in (int, float, str)]
    for table in tables:
        assert table["p_malignant"].astype(float).tolist() == pytest.approx(judged["p_malignant"].tolist(), nan_ok=True)
        assert table["predicted"].fillna("").tolist() == judged["predicted"].fillna("").tolist()
    assert server.predict(server.input_example)["status"].tolist() == ["ok"]
    with pytest.raises(InputError, match="the covariate `Age`"):
        model.predict(rows.drop(columns="age"))
    with pytest.raises(Exception, match="the covariate `Age`"):
        server.predict(request.drop(columns="Age"))

    # The champion is still run with its covariates, and so beats the image alone.
    champion = open_bundle(shutil.copytree(study.outputs / "model", tmp_path / "champion"))
    study.set({"covariates": []})
    study.build()
    assert re.search(r"AUROC minus the champion's +all +-0\.0\d", mastos("gate").out)
    edit_cases(study, lambda rows: rows.assign(age=rows["age"] + "00"))
    assert study.stages(mastos, "split").code == 0
    with pytest.raises(InputError, match="Age as the champion learnt it, found 200 of 200 without it"):
        predict_held_out(read_study(study.root).endpoint(TASK), champion)
    edit_cases(study, lambda rows: rows.drop(columns="age"))
    assert "`Age`, which the champion needs" in mastos("check").err


def test_a_change_may_not_edit_the_held_out_covariates_that_the_base_reads(study, mastos):
    study.commit("base")
    study.set({"covariates": []})
    edit_cases(study, lambda rows: rows.assign(age=rows["age"].mask(rows["site"] == "C", "50")))
    assert study.stages(mastos, *TO_TRAIN).code == 0
    with pytest.raises(InputError, match="with another `age`"):
        bar_for(read_study(study.root).endpoint(TASK), "base")


def test_an_endpoint_of_slides_with_heat_maps_and_bare_files(tmp_path, mastos, monkeypatch):
    settings = {"classes": ["pale", "dark"], "external_sites": ["B"], "model.min_steps": 20, "model.max_epochs": 2}
    study = Study.new(tmp_path / "trial", "slide_subtype", **settings, label=None)
    study.set_study(endpoints={"tone": {"task": "slide_subtype", "label": "tone", "covariates": ["age"]}})
    monkeypatch.chdir(study.root)
    random, names = np.random.default_rng(0), [f"c{n}" for n in range(48)]
    for n, name in enumerate(names):
        with h5py.File(study.data / f"{name}.h5", "w") as bag:
            bag["features"] = random.normal(n % 2, size=(5, 4))
            bag["coords"] = [(256 * tile, 0) for tile in range(5)]
            bag["coords"].attrs["patch_size_level0"] = 256
    cases = pd.DataFrame({"case_id": names, "patient_id": names, "site": ["A"] * 36 + ["B"] * 12, "synthetic": True})
    ages = [*(random.integers(35, 70, 47) + 10 * (np.arange(47) % 2)), ""]
    cases = cases.assign(file=cases["case_id"] + ".h5", tone=["pale", "dark"] * 24, age=ages)
    cases.to_csv(study.data / "cases.csv", index=False)
    assert mastos("sync").code == 0
    for stage in stages_of("slide_subtype"):
        owner = "slide_subtype" if stage.startswith(("fingerprint", "encoder", "features")) else "tone"
        assert (outcome := mastos("stage", owner, *stage.split())).code == 0, outcome.err
    outputs = study.root / "outputs" / "tone"
    assert pd.read_csv(outputs / "attention" / "slides.csv")["case_id"].nunique() == 47

    model, files = api.load_model(outputs / "model"), [study.data / f"c{n}.h5" for n in (45, 46, 47)]
    command = ("predict", "tone", *files, "--model", outputs / "model", "--out", tmp_path / "out")
    assert "--covariate age=VALUE" in mastos(*command).err
    assert "one age for each image, found 1 for 3" in mastos(*command, "--covariate", "age=50").err
    outcome = mastos(*command, *(f"--covariate=age={age}" for age in ages[45:]))
    assert "case 'c47': covariate age" in outcome.err
    judged = pd.read_csv(outputs / "predictions.csv").set_index("case_id")["p_dark"][["c45", "c46", "c47"]].tolist()
    for table in (
        pd.read_csv(tmp_path / "out" / "predictions.csv"),
        model.predict(files, covariates={"age": ages[45:]}),
    ):
        assert table["p_dark"].tolist() == pytest.approx(judged, abs=1e-5, nan_ok=True)
    assert "given otherwise" in mastos(*command, *["--covariate=age=44"] * 3).err
    assert len(model.embeddings(files)) == 3

    monkeypatch.setenv("DVC_EXP_NAME", "blind")
    for owner, stage in (("slide_subtype", "fingerprint"), ("tone", "predict"), ("tone", "explain"), ("tone", "gate")):
        assert (outcome := mastos("stage", owner, stage)).code == 0, outcome.err
    report = (outputs / "report.html").read_text()
    assert [part in report for part in ("witness probe", "Development, out-of-fold", "Held out")] == [True, True, False]
    for command in (("review", "export", outputs, "--out", tmp_path / "sheet"), ("view", outputs)):
        assert "that of a blind experiment" in mastos(*command).err


def test_the_cross_site_study_says_that_it_is_of_the_image_alone(study, mastos):
    study.set({"cross_site.cohorts": {"BC": ["B", "C"]}})
    assert study.stages(mastos, "cross_site").code == 0
    assert "the image alone, without Age, status" in (study.outputs / "cross_site" / "report.html").read_text()
