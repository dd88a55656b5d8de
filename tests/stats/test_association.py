import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from mastos.stats.association import chi_square, patient_permutation
from mastos.validation.covariates import covariate_tests


@given(seed=st.integers(0, 999), levels=st.integers(2, 4), count=st.integers(2, 4))
def test_chi_square_is_scipys(seed, levels, count):
    values, classes = np.random.default_rng(seed).integers([levels, count], size=(80, 2)).T
    expected = stats.chi2_contingency(pd.crosstab(classes, values), correction=False)
    test = chi_square(values, classes)
    assert (test.statistic, test.p) == pytest.approx((expected.statistic, expected.pvalue))
    assert test.sparse == (expected.expected_freq.min() < 5)


def test_with_one_tile_a_patient_the_permutation_is_the_exact_test():
    values, classes = np.repeat([1, 0, 1, 0], [8, 2, 3, 7]), np.repeat([0, 1], 10)
    exact = stats.fisher_exact([[8, 2], [3, 7]]).pvalue
    assert patient_permutation(values, classes, np.arange(20)) == pytest.approx(exact, abs=0.01)


def test_alike_tiles_fool_chi_square_and_not_the_permutation():
    random, patients = np.random.default_rng(0), np.repeat(np.arange(24), 8)

    def rejections(effect, rounds):
        found = []
        for _ in range(rounds):
            chance = np.clip(random.beta(0.5, 0.5, 24) + effect * (np.arange(24) % 3 == 0), 0, 1)
            values = random.random(len(patients)) < chance[patients]
            found.append((chi_square(values, patients % 3).p, patient_permutation(values, patients % 3, patients)))
        return (np.array(found) < 0.05).mean(axis=0)

    by_tile, by_patient = rejections(0, 100)
    assert by_tile > 0.3
    assert by_patient <= 0.1
    assert rejections(0.9, 10)[1] >= 0.8


def test_covariates_get_the_test_that_suits_them_on_one_case_a_patient():
    random, label = np.random.default_rng(0), np.resize(["a", "b", "c"], 90)
    size, grade = random.normal(20 + 8 * (label == "a"), 4).round(1), random.integers(1, 4, 90)
    cases = pd.DataFrame({"case_id": range(100, 190), "patient_id": range(90), "cohort": "external", "label": label})
    cases = cases.assign(
        predicted=random.permutation(label), grade=grade, note=[f"text {n}" for n in range(90)], same="x"
    )
    cases = cases.assign(size=[f"{value}".replace(".", ",") for value in size]).astype(str)
    twice = pd.concat([cases, cases.assign(case_id="second " + cases["case_id"])], ignore_index=True)
    tests = {test["covariate"]: test for test in covariate_tests(twice, ["size", "grade", "note", "same"])}
    for against in ("label", "predicted"):
        expected = stats.kruskal(*(size[cases[against] == name] for name in "abc")).pvalue
        assert tests["size"][against] == pytest.approx(expected)
        assert tests["grade"][against] == pytest.approx(
            stats.chi2_contingency(pd.crosstab(grade, cases[against])).pvalue
        )
    assert (tests["size"]["patients"], tests["note"]["label"], tests["same"]["label"]) == (90, None, None)
