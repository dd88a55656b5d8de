"""The TRIPOD+AI checklist, answered as far as the study's records go."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from mastos.core.settings import read_yaml
from mastos.report import elsewhere, overview, sites, wording
from mastos.report.paper import flow
from mastos.report.paper.facts import Facts
from mastos.report.paper.methods import Account, sentences
from mastos.report.wording import counted

SOURCE = "Collins GS et al. TRIPOD+AI statement. BMJ 2024;385:e078378"
ANSWERED, PARTLY, AUTHORS = "answered", "partly answered", "authors to write"


def checklist(facts: Facts, labels: Mapping[str, str]) -> pd.DataFrame:
    """Return a row for each item. `labels` says what the document calls each table and figure that it has."""
    answers, rows = _answers(facts, labels), []
    for item, (section, asks, left) in read_yaml(Path(__file__).with_suffix(".yaml")).items():
        answer = answers.get(item, "")
        if item == "23a" and not facts.verdict.subgroups.groups:
            left = "The case table has no column that makes subgroups. Add those that matter, or say why not."
        if item == "13" and not facts.card.classes:
            left = ""
        status = AUTHORS if not answer else PARTLY if left else ANSWERED
        to_write = left if answer else "Write this item."
        rows.append([item, section, asks, status, answer, to_write])
    return pd.DataFrame(rows, columns=["item", "section", "asks_for", "status", "answer", "for_the_authors"])


def _answers(facts: Facts, labels: Mapping[str, str]) -> dict[str, str]:
    def see(*names: str) -> str:
        found = [labels[name] for name in names if name in labels]
        return f"See {wording.joined(found)}." if found else ""

    said, told, verdict, described = Account(facts), facts.methods, facts.verdict, facts.described
    reasons = "; ".join(f"{reason} ({counted(count, 'row')})" for reason, count in flow.exclusions(facts).items())
    left_out = f"Rows were left out for: {reasons}." if reasons else ""
    figures = "; ".join(f"{wording.title(own)} {wording.with_interval(own)}" for own in overview.key_figures(described))
    subgroups = ", ".join(dict.fromkeys(group.covariate for group in verdict.subgroups.groups))
    kind = "at other sites" if verdict.evidence == "external" else "on held-out patients of its own sites"
    aim = f"The study develops a model, and evaluates it {kind}. The question: {facts.card.question.title}."
    unchanged = "The model that was evaluated is the one that was trained. Mastos does not update it on held-out cases."
    others = (
        sentences(*elsewhere.warning(facts.elsewhere), *elsewhere.findings(facts.elsewhere)) if facts.elsewhere else ""
    )
    return {
        "1": aim,
        "4": aim,
        "5a": sentences(wording.SYNTHETIC if facts.synthetic else "", said.sizes),
        "6a": sentences(said.sizes, see("cohort")),
        "6b": left_out,
        "7": sentences(told.preparation, said.unfamiliar),
        "8a": said.outcome,
        "9a": said.predictors,
        "9b": said.predictors,
        "10": said.sizes,
        "11": sentences(said.missing, left_out),
        "12a": sentences(said.split, said.folds),
        "12b": said.predictors,
        "12c": sentences(said.model, see("parameters")),
        "12d": said.heterogeneity,
        "12e": sentences(said.measures, said.policy, see("checks")),
        "12f": sentences(unchanged, said.looks),
        "12g": f"The saved model {facts.bundle.id} made them, by the code that also answers new cases.",
        "13": told.imbalance if facts.card.classes else "It does not apply, as the model gives a score.",
        "14": sentences(f"Performance was measured by: {subgroups}.", see("performance_by_subgroup"))
        if subgroups
        else "",
        "15": said.output,
        "16": sentences(said.split, see("cohort", "characteristics")),
        "18f": said.software,
        "20a": see("flow"),
        "20b": see("cohort", "characteristics"),
        "20c": see("cohort", "characteristics"),
        "21": sentences(_analysed(facts), see("flow")),
        "22": f"The whole model is the bundle {facts.bundle.id}. Once it is promoted, Mastos can export it for others.",
        "23a": sentences(
            f"On the held-out cases, with 95% intervals: {figures}." if figures else "",
            see("performance", "performance_by_subgroup"),
        ),
        "23b": sentences(
            *sites.across_sites(described),
            see("forest", "performance_by_site"),
            others and f"From other hospitals: {others}",
        ),
        "24": unchanged,
        "26": sentences(
            *elsewhere.warning(facts.elsewhere),
            "" if verdict.verdict == "pass" else f"The verdict is {verdict.verdict}.",
            *wording.cautions(verdict),
            *wording.caveats(verdict),
            *facts.reuse,
        ),
        "27a": sentences("A case whose input cannot be used gets no answer, with a reason.", said.unfamiliar),
    }


def _analysed(facts: Facts) -> str:
    said = []
    for split, cohort in facts.cohorts.items():
        rows = cohort.scored.rated
        counts = zip(rows.names, rows.truth.sum(axis=0), strict=True)
        classes = f" ({', '.join(f'{name} {count:,}' for name, count in counts)})" if rows.classifies else ""
        said.append(
            f"{split.capitalize()}: {counted(rows.patients, 'patient')} with {counted(len(rows), 'case')}{classes}."
        )
    return sentences(*said, "Any tuning used the development cases alone.")
