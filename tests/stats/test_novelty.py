import h5py
import numpy as np
import pandas as pd
import pytest

from mastos.stats.novelty import Summary


def correlated(count, seed):
    mixing = np.random.default_rng(0).normal(size=(6, 40))
    random = np.random.default_rng(seed)
    return list((5 + random.normal(size=(count, 6)) @ mixing + 0.5 * random.normal(size=(count, 40)))[:, None])


def summary_of(cases):
    return Summary.fit(cases, np.arange(len(cases)) % 5)[0]


def test_about_one_new_case_in_a_hundred_lies_beyond_each_limit():
    summary = summary_of(correlated(1000, 1))
    distances = summary.distances(correlated(4000, 2))
    assert (0.005 < (distances > 1).mean() < 0.04, (distances > 1.5).mean() < 0.003) == (True, True)


def test_neither_spoilt_training_cases_nor_gaps_nor_a_constant_feature_blind_it():
    cases = correlated(100, 1)
    cases[0], cases[1] = 0 * cases[0], 1000 * cases[1]
    cases[2][0, :5] = np.nan
    summary = summary_of([np.append(case, [[7]], axis=1) for case in cases])
    (new,) = correlated(1, 2)
    gaps = np.where(np.arange(40) < 2, np.nan, new)
    distances = summary.distances(
        [np.append(own, [[7.1]], axis=1) for own in (new, gaps, 0 * new, 9 * new, new[:, ::-1])]
    )
    assert (distances > 1.5).tolist() == [False, False, True, True, True]


def test_no_case_can_be_read_from_a_summary():
    cases = correlated(11, 1)
    summary = summary_of(cases)
    stored = np.concatenate([np.ravel(values) for values in vars(summary).values()])
    assert (np.isin(np.concatenate(cases), stored).any(), len(summary.components)) == (False, 2)


@pytest.fixture(scope="module")
def tcga(reference):
    """The development sites' bags, without one site that stands in for a new hospital."""
    folder = reference / "bags" / "tcga_brca"
    cases = pd.read_csv(folder / "cases.csv").query("site not in ('BH', 'A2')").drop_duplicates("patient_id")
    bags = {}
    for case in cases.itertuples():
        with h5py.File(folder / case.file) as bag:
            bags.setdefault(case.site == "AC", []).append(bag["features"][:16])
    return summary_of(bags[False]), bags[True]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda bag, random: random.normal(size=bag.shape),
        lambda bag, random: random.normal(bag.mean(), bag.std(), bag.shape),
        lambda bag, random: bag[:, random.permutation(bag.shape[1])],
        lambda bag, random: bag * random.choice([0, 0.5, 0.8, 1.25, 100]),
    ],
)
def test_real_bags_are_familiar_and_spoilt_ones_are_not(tcga, spoil):
    (summary, bags), random = tcga, np.random.default_rng(0)
    assert summary.distances(bags).max() < 1.5 < summary.distances([spoil(bag, random) for bag in bags]).min()
