import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import LogisticRegression

from mastos.validation.cross_site import MERGED, Cohorts, cross_site_study


@pytest.fixture(scope="module")
def result():
    """Sites A and B carry their signal in different features. Each patient has two cases."""
    site = np.repeat(["A", "B", "tiny"], [300, 300, 4])
    patients = np.arange(len(site)) // 2
    labels = patients % 2
    features = np.random.default_rng(0).normal(size=(len(site), 2))
    features[np.arange(len(site)), (site == "B").astype(int)] += 2.5 * (labels - 0.5)

    def fit_predict(rows):
        training, held = rows
        assert not set(patients[training]) & set(patients[held])
        return LogisticRegression().fit(features[training], labels[training]).predict_proba(features[held])

    return cross_site_study(Cohorts(labels, patients, site, ("no", "yes")), fit_predict, 0)


def test_the_matrix_shows_the_planted_failure_to_travel(result):
    matrix = result["matrix"]
    assert list(matrix) == ["A", "B", MERGED]
    assert matrix["A"]["A"]["mean"] == pytest.approx(stats.norm.cdf(2.5 / np.sqrt(2)), abs=0.03)
    assert matrix["A"]["B"]["mean"] < 0.7 < 0.85 < matrix[MERGED]["B"]["mean"]
    assert matrix["A"]["A"]["sd"] == pytest.approx(np.std(matrix["A"]["A"]["folds"], ddof=1))
    assert result["leave_one_out"]["B"]["high"] < 0.8
    assert set(result["leave_one_out"]) == {"A", "B", "tiny"}


def test_comparisons_give_mann_whitney_and_a_paired_test(result):
    found = {c["test"]: c for c in result["comparisons"] if (c["first"], c["second"]) == ("A", "B")}
    assert found["A"]["mann_whitney_p"] == pytest.approx(2 / 252)
    assert (found["A"]["paired_p"] < 1e-6, found["A"]["low"] > 0, found["B"]["high"] < 0) == (True,) * 3
    assert found[MERGED]["paired_p"] > 0.01
