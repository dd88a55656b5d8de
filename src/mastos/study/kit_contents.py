"""What a kit tells its readers: what the model holds of its training data, and which columns it needs of them."""

from mastos.cohort.cases import UNSTATED_RULE
from mastos.cohort.grades import grade_classes
from mastos.core.covariates import Covariate
from mastos.study.familiarity import KnownInput
from mastos.study.inference import Predictor
from mastos.study.task import Columns, Holding
from mastos.study.trained_on import knows_its_files
from mastos.validation.policy import Policy


def holdings(predictor: Predictor) -> list[Holding]:
    """Return all that a bundle holds of its training data: what its model says, and what every bundle has."""
    bundle = predictor.bundle
    said = ["The names of the hospitals that it was trained at, its numbers of patients and cases, and its settings."]
    if bundle.card.decision.shares or bundle.card.uncertainty:
        said.append("A few thresholds and shares, each worked out from all the training cases together.")
    if bundle.card.covariates:
        names = ", ".join(covariate.name for covariate in bundle.card.covariates)
        said.append(f"Of {names}: a rounded mean, spread and range, or the share of each common category.")
    if KnownInput.read(bundle):
        said.append("The mean and the spread of the training cases' features, by which it knows unfamiliar input.")
    if knows_its_files(bundle):
        said.append(
            "A short digest of each training file. Nothing can be read from a digest, but someone who already has "
            "that very file can tell that it was trained on."
        )
    return [*predictor.model.contents(), *(Holding(what, of_single_patients=False) for what in said)]


def case_columns(predictor: Predictor, policy: Policy) -> Columns:
    """Return the columns of the case table with which another hospital validates this model."""
    card = predictor.bundle.card
    columns: Columns = {
        ("case_id",): "Your own ID of the tumour. Rows that share it, such as two slides or two views, get one answer.",
        ("patient_id",): "Your own ID of the patient. A pseudonym will do.",
        ("site",): "Your hospital's name, spelt alike in every row. This name goes back with the results.",
    }
    rules = [rule for rule in card.question.rules if rule != UNSTATED_RULE]
    if card.classes:
        truth = f"The true class: {' or '.join(card.classes)}."
        if grades := grade_classes(card.classes, predictor.task.graded):
            truth = f"The true grade, written as 2, II or G2. Only grades {' and '.join(sorted(grades))} are judged."
        truth += f" Make it by the rule that the model learnt: {' or '.join(rules)}." if rules else ""
        columns[(card.question.label,)] = f"{truth} A row without one is left out, and counted."
    else:
        kind = f"{' or '.join(rules).replace('_', '-')} score" if rules else "score"
        columns["reader_1", "reader_2"] = (
            f"A pathologist's {kind} from 0 to 100, made without seeing the model's. Keep one column for each reader, "
            "and leave a cell empty where that reader did not score the case. Readers' names do not go back."
        )
    columns |= predictor.model.input_guide()
    columns |= {(covariate.name,): _covariate(covariate) for covariate in card.covariates}
    taken = {*(name for names in columns for name in names), *(covariate.column for covariate in card.covariates)}
    for name in policy.groups:
        if name not in taken:
            columns[(name,)] = "The policy judges the model in each group of this column. Large groups' names go back."
    return columns | {("exclude_reason",): "Optional. A row with a reason is left out, and counted."}


def _covariate(covariate: Covariate) -> str:
    if known := covariate.measurement:
        spanned = f"{known.low:g} to {known.high:g} {known.unit}".strip()
        return f"A number that the model uses. In training it lay from {spanned}."
    return f"A category that the model uses. In training it was {' or '.join(covariate.categories)}."
