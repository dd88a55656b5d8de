import numpy as np
import pytest
from scipy import special

from mastos.stats.conformal import class_thresholds, score_margin, score_range


def overconfident(count, random):
    labels = random.choice(3, count, p=(0.7, 0.2, 0.1))
    return special.softmax(3 * (random.normal(size=(count, 3)) + np.eye(3)[labels]), axis=1), labels


@pytest.mark.parametrize("coverage", [0.8, 0.9])
def test_each_class_is_covered_as_promised_however_rare_and_miscalibrated(coverage):
    random, covered = np.random.default_rng(0), []
    new, truth = overconfident(20_000, random)
    for _ in range(300):
        thresholds = class_thresholds(*overconfident(400, random), coverage)
        covered.append([(new[truth == k, k] >= thresholds[k]).mean() for k in range(3)])
    assert np.all(np.mean(covered, axis=0) > coverage - 0.003)
    assert np.all(np.mean(covered, axis=0) < coverage + 0.045)


def test_the_threshold_is_the_textbook_rank_and_a_class_of_eight_is_never_ruled_out():
    own = np.arange(1, 30) / 30 + 0.00004
    probabilities = np.column_stack([np.append(own, [0.1] * 8), np.append(1 - own, [0.9] * 8)])
    # Of 29 cases, the floor(0.1 × 30) = 3rd lowest.
    assert class_thresholds(probabilities, np.repeat([0, 1], [29, 8]), 0.9) == (0.1, 0)


def test_a_score_range_holds_nine_references_in_ten_at_low_and_high_scores():
    random = np.random.default_rng(0)
    truth = random.uniform(2, 60, 8000)
    scores = random.binomial(200, truth / 100) / 2
    low, high = score_range(scores, score_margin(scores[:2000], truth[:2000], 0.9))
    within = (low <= truth) & (truth <= high)
    assert [within[truth < 10].mean(), within[truth > 40].mean()] == pytest.approx([0.9, 0.9], abs=0.03)
    assert score_margin(scores[:9], np.append(truth[:8], np.nan), 0.9) is None
