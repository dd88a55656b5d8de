"""How the model did: overall, by site, by subgroup and against the policy, as tables and figures."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from typing import Any

import pandas as pd

from mastos.report import overview, sites, wording
from mastos.report.paper.exhibits import Plot, Table, once
from mastos.report.paper.facts import FEWEST_TO_NAME, Facts
from mastos.stats.intervals import Estimate, defined
from mastos.validation.checks import measure_groups
from mastos.validation.context import Figure, subgroup_figures
from mastos.validation.policy import Check
from mastos.validation.pooling import NEXT_SITE
from mastos.validation.results import ALL

_HELD_OUT, _DEVELOPMENT = "held out", "development"
_VALUES = ["check", "figure", "subject", "estimate", "low", "high", "patients", "note"]
_AT_A_SITE = {
    True: ("balanced_accuracy", "brier", "sensitivity", "specificity", "calibration_in_the_large"),
    False: ("bias", "kappa", "limits_of_agreement", "agreement"),
}
"""What is measured at each held-out site of a classifier, and of a scorer. The first two are also printed."""
_CAPTIONS = {
    "roc": "ROC curves on the held-out cases.",
    "calibration": "Calibration on the held-out cases, in bins of about equal size. The dotted line is ideal.",
    "confusion_matrix": "The model's calls on the held-out cases, against the truth.",
    "precision_recall": "Precision against recall on the held-out cases. AP is the average precision. A dotted line is "
    "the class's share of the cases, which is the precision of guessing.",
    "decision_curve": "Decision curves on the held-out cases: the net benefit of acting on a class from each predicted "
    "risk on. The model is of use at the thresholds where it lies above both other lines.",
    "agreement": "The model's score against the readers' mean. Each point is a held-out case.",
    "bland_altman": "Bland-Altman plot of the held-out cases, with the bias and the 95% limits of agreement.",
}


def _frame(figures: Iterable[Figure], leading: list[str]) -> pd.DataFrame:
    frame = pd.DataFrame([figure | {"figure": figure["title"]} for figure in figures])
    return frame.reindex(columns=[*leading, *_VALUES]).astype({"patients": "Int64"})


def _values(estimate: Estimate) -> dict[str, Any]:
    return {"estimate": defined(estimate.value), "low": defined(estimate.low), "high": defined(estimate.high)}


def _across_sites(facts: Facts) -> Iterator[Figure]:
    for figure in facts.described["across_sites"]:
        if figure["check"] == NEXT_SITE:
            yield figure | {"title": f"{figure['title']}, prediction interval for the next hospital", "estimate": None}
        else:
            yield figure | {"title": f"{figure['title']}, random-effects mean of the sites"}


def _parts(facts: Facts) -> Iterator[Figure]:
    """Yield what the image and the covariates are each worth on all held-out cases."""
    for parts in facts.parts:
        if parts.held_out and parts.site is None:
            about = {"subject": None, "patients": parts.patients, "note": ""}
            for check, title, estimate in (
                ("image_alone", "AUROC of the image alone", parts.image),
                ("covariates_alone", "AUROC of the covariates alone", parts.covariates),
                ("image_adds", "AUROC that the image adds to the covariates", parts.image_adds),
                ("covariates_add", "AUROC that the covariates add to the image", parts.covariates_add),
            ):
                yield {"check": check, "title": title} | about | _values(estimate)


def overall(facts: Facts) -> Table:
    """Return every figure of all held-out cases, and the headline figure of the development cases."""
    described = facts.described
    held_out = [described["external"][0], *_across_sites(facts), *_parts(facts), *described["further"]]
    held_out += [figure for figure in described["sets"] if figure["group"] == ALL]
    held_out += [figure for figure in described["cautions"] if figure["group"] != "internal"]
    development = [*described["internal"][:1], *(own for own in described["cautions"] if own["group"] == "internal")]
    figures: list[Figure] = [own | {"split": _HELD_OUT} for own in held_out]
    figures += [own | {"split": _DEVELOPMENT} for own in development]
    printed = [
        [
            own["split"].capitalize(),
            wording.title(own),
            wording.number(own["estimate"], own["check"]),
            wording.interval(own, own["check"]),
            f"{own['patients']:,}",
        ]
        for own in figures
    ]
    checks = {figure["check"]: figure["title"] for figure in figures[::-1]}
    note = "Development figures are out-of-fold, and no evidence. The CSV file has the counts behind each share. "
    note += " ".join(f"{title}: {said}" for check, said in wording.MEANINGS.items() if (title := checks.get(check)))
    header = ["Split", "Figure", "Estimate", "95% interval", "Patients"]
    return Table("performance", "Performance overall.", _frame(figures, ["split"]), header, once(printed), note)


def _at_each_site(facts: Facts) -> Iterator[Figure]:
    """Yield the further figures of each held-out site that has enough patients."""
    against = {} if facts.table.classifies else {"against": "mean"}
    for name in _AT_A_SITE[facts.table.classifies]:
        check = Check.model_validate({"check": name, "by": "site", "at_least": 0} | against)
        for site, measure in measure_groups(facts.table, check):
            if measure.patients >= FEWEST_TO_NAME:
                about = {"title": measure.title, "subject": measure.subject, "patients": measure.patients}
                yield {"check": name, "group": site, "note": measure.note} | about | _values(measure.estimate)


def by_site(facts: Facts) -> Table:
    """Return the figures of each held-out site. The CSV file also has the headline figure of each development site."""
    described = facts.described
    headlines, further = described["external"][1:], list(_at_each_site(facts))
    figures = [own | {"split": _HELD_OUT} for own in sorted([*headlines, *further], key=lambda own: own["group"])]
    figures += [own | {"split": _DEVELOPMENT} for own in described["internal"][1:]]
    titles = {own["check"]: own["title"] for own in further if own["check"] in _AT_A_SITE[facts.table.classifies][:2]}
    cells = {(own["group"], own["check"]): wording.with_interval(own) for own in further}
    printed = [
        [own["group"], f"{own['patients']:,}", wording.with_interval(own)]
        + [cells.get((own["group"], check), "–") for check in titles]
        for own in headlines
    ]
    note = f"A site of under {FEWEST_TO_NAME} patients has the first figure only. The CSV file has further figures, "
    note += "and the development sites. " + " ".join(
        f"{own['group']}: {own['note']}" for own in headlines if own["note"]
    )
    return Table(
        "performance_by_site",
        "Performance at each held-out site, with 95% intervals.",
        _frame((own | {"site": own["group"]} for own in figures), ["split", "site"]),
        ["Site", "Patients", sites.measure_of(described["external"][0]), *titles.values()],
        printed,
        note,
    )


def by_subgroup(facts: Facts) -> Table | None:
    """Return the figures of the held-out subgroups, or None if the case table has no column that makes any."""
    subgroups, classifies = facts.verdict.subgroups, facts.table.classifies
    worse = [gap.worse for gap in subgroups.gaps]
    figures, printed, faint = [], list[list[str]](), []
    for group in subgroups.groups:
        first, name = next(iter(group.measures.values())), wording.group_name(group.name)
        own = subgroup_figures(replace(subgroups, groups=[group]))
        about = {"column": group.covariate, "group": name, "rarer_side": first.rarest_side, "wide_gap": group in worse}
        figures += [figure | about for figure in own]
        if classifies and (first.rarest_side or 0) < wording.FEWEST_A_SIDE:
            faint.append(len(printed))
        counts = [f"{first.patients:,}", *([str(first.rarest_side)] if classifies else [])]
        marks = ("†" if group in worse else "") + ("‡" if first.note else "")
        printed.append([group.covariate, f"{name} {marks}".strip(), *counts, *map(wording.with_interval, own)])
    if not figures:
        return None
    notes = [f"Numbers are divided into thirds, and groups of under {FEWEST_TO_NAME} patients are not shown."]
    notes += [wording.RARER_SIDE] if classifies else []
    notes += ["† marks the worse side of a wide gap."] if worse else []
    if any(row[1].endswith("‡") for row in printed):
        notes.append("‡ marks an AUROC that leaves out a class with too few patients, which the CSV file names.")
    titles = [measure.title for measure in subgroups.groups[0].measures.values()]
    return Table(
        "performance_by_subgroup",
        "Performance in subgroups of the held-out patients, with 95% intervals.",
        _frame(figures, ["column", "group", *(["rarer_side"] if classifies else []), "wide_gap"]),
        ["Column", "Group", "Patients", *(["On the rarer side"] if classifies else []), *titles],
        once(printed),
        " ".join(notes),
        faint=faint,
    )


def checks(facts: Facts) -> Table:
    """Return every check of the verdict, with its bar and its status."""
    results = wording.worst_first(facts.verdict.checks)
    printed = [
        [
            wording.name(result),
            wording.where(result),
            wording.with_interval(asdict(result)),
            wording.bar(result),
            f"{result.patients:,}",
            result.status.replace("_", " "),
        ]
        for result in wording.shown(results)
    ]
    note = "A check passes when its whole 95% interval clears the bar, and fails when the whole interval misses it."
    if len(printed) < len(results):
        note += " The CSV file also has the further checks within groups, which can fail a model and did not."
    values = _frame(map(asdict, results), ["by", "group", "status", "required", "at_least", "at_most"])
    header = ["Check", "Group", "Estimate (95% interval)", "Bar", "Patients", "Status"]
    return Table("checks", "The checks of the verdict.", values, header, printed, note)


def forests(facts: Facts) -> list[Plot]:
    """Return the forest plot of the held-out sites and, if they are many, one of the development sites."""
    described = facts.described
    measure = sites.measure_of(described["external"][0])
    caption = f"The {measure} by site. An arrow marks an interval that runs past the axis."
    drawn = [Plot("forest", f"{caption} {sites.on_development(described)}", sites.by_site(facts.verdict, described))]
    if development := sites.by_development_site(described):
        drawn.append(Plot("forest_development", f"The out-of-fold {measure} at each development site.", development))
    return drawn


def plots(facts: Facts) -> list[Plot]:
    """Return the plots of the held-out cases."""
    pictures = overview.pictures(facts.table, facts.described)
    return [Plot(name, caption, pictures[name]) for name, caption in _CAPTIONS.items() if name in pictures]
