"""The curves against scikit-learn and against values worked by hand, and the figures as files."""

import base64
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, confusion_matrix, precision_recall_curve

from mastos.report import plots, sites
from mastos.validation.context import describe
from mastos.validation.predictions import read_predictions
from tests.support.tables import classifier, three_classes


def test_precision_and_recall_are_those_of_scikit_learn_also_with_ties(harness):
    frame = three_classes([60, 25, 9]).round(2)
    points = plots.precision_recall_points(read_predictions(harness.write(frame)))
    assert points["class"].unique().tolist() == ["x", "y", "z"]
    for name, curve in points.groupby("class"):
        truth, risk = frame["label"] == name, frame[f"p_{name}"]
        precision, recall, _ = precision_recall_curve(truth, risk)
        assert curve[["precision", "recall"]].to_numpy() == pytest.approx(np.c_[precision, recall][-2::-1])
        assert plots.average_precision(curve) == pytest.approx(average_precision_score(truth, risk))


def test_net_benefit_is_as_worked_by_hand(harness):
    risk = np.array([0.9, 0.6, 0.25, 0.1, 0.7, 0.3, 0.2, 0.1, 0.1, 0.05])
    frame = classifier(10, share=0.4).assign(p_malignant=risk, p_benign=1 - risk)
    points = plots.decision_points(read_predictions(harness.write(frame))).set_index(["class", "threshold"])
    # From a risk of a quarter on, three of the four cancers and two benign cases are acted on, at odds of 1 to 3.
    assert points.loc["malignant", 0.25].tolist() == pytest.approx([(3 - 2 / 3) / 10, (4 - 6 / 3) / 10])
    assert points.loc["benign", 0.5].tolist() == pytest.approx([(5 - 2) / 10, (6 - 4) / 10])


def test_the_confusion_matrix_has_the_truth_in_its_rows(harness):
    frame = three_classes([30, 20, 10]).assign(predicted=list("xxy" * 20))
    (axes,) = plots.confusion(read_predictions(harness.write(frame))).draw().axes
    drawn = {text.get_position()[::-1]: int(text.get_text().split()[0]) for text in axes.texts}
    assert drawn == dict(np.ndenumerate(confusion_matrix(frame["label"], frame["predicted"])))


def test_many_development_sites_leave_the_forest_to_the_held_out_ones(harness):
    held_out = [classifier(60, auroc, site) for site, auroc in {"X": 0.7, "Y": 0.85, "Z": 0.95}.items()]
    development = [classifier(12 + n, site=f"D{n}") for n in range(6)]
    development += [classifier(4, site="tiny"), classifier(20, site="one class", share=0)]
    frame = [pd.concat(held_out).assign(cohort="external"), pd.concat(development).assign(cohort="internal")]
    verdict = harness.judge(
        frame, {"check": "auroc", "at_least": 0.7}, {"check": "auroc", "by": "site", "at_least": 0.6}
    )
    described = describe(read_predictions(harness.write(frame)))
    *lines, total, pooled, next_site = sites.held_out_section(verdict, described).lines
    assert [(line.label, line.bar) for line in lines] == [("X", 0.6), ("Y", 0.6), ("Z", 0.6)]
    assert (total.bar, total.patients, pooled.bar, next_site.kind) == (0.7, 180, None, "prediction")
    assert next_site.low < pooled.low < pooled.estimate < pooled.high < next_site.high

    def labels(picture):
        return {text.get_text() for text in picture.draw().axes[0].texts}

    assert {"X", "All development patients"} <= labels(sites.by_site(verdict, described))
    assert "D0" not in labels(sites.by_site(verdict, described))
    assert {"D0", "D5", "tiny", "one class"} & labels(sites.by_development_site(described)) == {"D0", "D5"}
    assert "takes in 2 sites" in sites.on_development(described)


def test_a_figure_is_the_same_in_a_page_and_as_files(tmp_path):
    lines = [plots.Line("$a$ <b>", 12, 0.8, 0.1, 0.9), plots.Line("empty", 3, None, None, None)]
    picture = plots.forest([plots.Section("Sites", lines)], "AUROC").stamped("Synthetic data")
    picture.write(tmp_path, "forest")
    content = (tmp_path / "forest.svg").read_bytes()
    assert base64.b64decode(str(picture).partition(",")[2]) == content
    texts = set(re.findall(r">([^<>]+)</text>", content.decode()))
    assert {"$a$ &lt;b&gt;", "0.800 (0.100 to 0.900)", "cannot be computed", "Synthetic data"} <= texts
    pdf = (tmp_path / "forest.pdf").read_bytes()
    assert (pdf[:5], b"/Type3" in pdf) == (b"%PDF-", False)
