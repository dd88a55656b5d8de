import pytest

from mastos.scaffold.init import template
from mastos.validation.policy import read_policy
from mastos.validation.predictions import read_predictions
from mastos.validation.verdict import decide
from tests.support.tables import classifier, scorer


@pytest.mark.parametrize("task", ["slide_subtype", "ki67", "mammo_subtype", "mammo_grade"])
def test_each_default_policy_passes_a_good_model_and_refuses_one_bad_site(harness, task):
    policy = read_policy(template() / "validation" / "policies" / f"{task}.yaml")
    good, bad = (
        (scorer(400), scorer(60, 10, site="B")) if task == "ki67" else (classifier(400), classifier(90, 0.3, "B"))
    )
    assert [decide(read_predictions(harness.write(rows)), policy).verdict for rows in (good, [good, bad])] == [
        "pass",
        "fail",
    ]
