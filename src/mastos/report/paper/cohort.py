"""Who was studied: the cohort by site and split, and its characteristics."""

from typing import Any

import numpy as np
import pandas as pd

from mastos.report import wording
from mastos.report.paper.exhibits import Table, once
from mastos.report.paper.facts import FEWEST_TO_NAME, Facts
from mastos.validation.agreement import readers_mean
from mastos.validation.groups import MOST_VALUES, in_order, measurements
from mastos.validation.predictions import EMPTY, Predictions
from mastos.validation.results import ALL
from mastos.validation.subgroups import covariate_columns

_QUARTILES = {"lower_quartile": 0.25, "median": 0.5, "upper_quartile": 0.75}
_MEDIAN, _RARER = "median (quartiles)", "rarer values"
_MOST_SITES_PRINTED = 3
Row = dict[str, Any]


def _largest_first(rows: Predictions) -> dict[str, Predictions]:
    return dict(sorted(rows.groups("site").items(), key=lambda entry: -entry[1].patients))


def _groups(facts: Facts) -> list[tuple[str, str, Predictions]]:
    """Return each split's cases, as a whole and then at each site."""
    return [
        (split, site, own)
        for split, rows in facts.cohorts.items()
        for site, own in [(ALL, rows), *_largest_first(rows).items()]
    ]


def _quartiles(values: Any, rows: Predictions) -> Row:
    """Return the quartiles to three digits, which no record number survives. They are NaN for a few patients."""
    known = np.isfinite(np.asarray(values, float))
    if rows.take(known).patients < FEWEST_TO_NAME:
        return dict.fromkeys(_QUARTILES, np.nan)
    return {name: float(f"{np.quantile(values[known], level):.3g}") for name, level in _QUARTILES.items()}


def _spread(row: Row) -> str:
    return "–" if np.isnan(row["median"]) else "{median:g} ({lower_quartile:g} to {upper_quartile:g})".format(**row)


def _share(count: int, cases: int) -> str:
    if not count:
        return "0"
    return f"{count:,} (<1%)" if 100 * count < cases else f"{count:,} ({count / cases:.0%})"


def _counts(rows: Predictions) -> tuple[Row, list[str]]:
    """Return some cases' cells of the cohort table, for the CSV file and for print."""
    unanswered, values = int(rows.failed.sum()), dict[str, Any](patients=rows.patients, cases=len(rows))
    if rows.classifies:
        counts = dict(zip(rows.names, rows.truth.sum(axis=0).tolist(), strict=True))
        values |= {f"cases_{name}": count for name, count in counts.items()}
        truth = [_share(count, len(rows)) for count in counts.values()]
    else:
        scores = _quartiles(readers_mean(rows), rows)
        values |= {"cases_rated": len(rows.rated)} | {f"score_{name}": value for name, value in scores.items()}
        truth = [f"{len(rows.rated):,}", _spread(scores)]
    printed = [f"{rows.patients:,}", f"{len(rows):,}", *truth, f"{unanswered:,}"]
    return values | {"cases_without_answer": unanswered}, printed


def by_site(facts: Facts) -> Table:
    """Return the patients, the cases and their truth, for each split and each of its sites."""
    values = [{"split": split, "site": site} | _counts(rows)[0] for split, site, rows in _groups(facts)]
    printed, totals, notes = list[list[str]](), [], []
    for split, rows in facts.cohorts.items():
        lines = _largest_first(rows)
        if len(small := [site for site, own in lines.items() if own.patients < FEWEST_TO_NAME]) > 1:
            lines = {site: own for site, own in lines.items() if site not in small}
            together = rows.take(np.isin(rows.column("site"), small))
            lines[f"{len(small)} sites of under {FEWEST_TO_NAME} patients"] = together
            notes = ["The CSV file has a row for each small site."]
        totals.append(len(printed))
        printed += [[label, *_counts(own)[1]] for label, own in [(split.capitalize(), rows), *lines.items()]]
    if facts.table.classifies:
        truths, note = facts.table.names, "The classes count cases."
    else:
        truths = ("Rated cases", "Readers' mean in %, median (quartiles)")
        note = f"A median needs {FEWEST_TO_NAME} rated patients."
    header = ["Split and site", "Patients", "Cases", *truths, "Cases without an answer"]
    caption = "The cohort, by split and site."
    return Table("cohort", caption, pd.DataFrame(values), header, printed, " ".join([note, *notes]), totals)


def _categories(table: Predictions, column: str) -> pd.Series | None:
    """Return each case's category, with the rare ones merged. None if the column has no few, common values."""
    names = pd.Series(table.column(column), table.frame.index)
    names = names.groupby(names.str.casefold()).transform("first")
    patients = pd.Series(table.patient, names.index).groupby(names).nunique().drop(EMPTY, errors="ignore")
    common = patients.index[patients >= FEWEST_TO_NAME]
    return names.where(names.isin([*common, EMPTY]), _RARER) if 0 < len(common) <= MOST_VALUES else None


def _characteristic(facts: Facts, column: str) -> list[Row]:
    """Return the rows of one column of the case table, for each split and each site with enough patients."""
    numbers = measurements(facts.table, column)
    categories = _categories(facts.table, column) if numbers is None else numbers.isna().map({True: EMPTY, False: ""})
    if categories is None:
        return []
    levels = sorted(in_order(set(categories) - {""}), key=lambda level: (level == EMPTY, level == _RARER))
    found = []
    for split, site, rows in _groups(facts):
        if rows is not facts.cohorts[split] and rows.patients < FEWEST_TO_NAME:
            continue
        place, own = {"characteristic": column, "split": split, "site": site, "of_cases": len(rows)}, rows.frame.index
        if numbers is not None:
            known = numbers[own].to_numpy()
            found.append(place | {"level": _MEDIAN, "cases": int(np.isfinite(known).sum())} | _quartiles(known, rows))
        counts = categories[own].value_counts()
        found += [place | {"level": wording.group_name(name), "cases": int(counts.get(name, 0))} for name in levels]
    return found


def characteristics(facts: Facts) -> Table | None:
    """Return how the case table's further columns are spread in development and held out, or None if it has none."""
    stated = [column for column in covariate_columns(facts.table) if column in facts.stated_columns]
    by_column = {column: _characteristic(facts, column) for column in stated if not column.endswith("_rule")}
    if not (found := [row for rows in by_column.values() for row in rows]):
        return None
    columns = ["characteristic", "level", "split", "site", "cases", "of_cases", *_QUARTILES]
    places = dict.fromkeys((row["split"], row["site"]) for row in found if row["site"] == ALL)
    sites = dict.fromkeys((row["split"], row["site"]) for row in found if row["split"] == "held out")
    if 2 < len(sites) <= _MOST_SITES_PRINTED + 1:
        places |= sites
    cells: dict[tuple[str, str], list[str]] = {}
    for row in found:
        if (row["split"], row["site"]) in places:
            cell = _spread(row) if "median" in row else _share(row["cases"], row["of_cases"])
            cells.setdefault((row["characteristic"], row["level"]), []).append(cell)
    note = f"It counts cases. Values of under {FEWEST_TO_NAME} patients are merged. The CSV file also has each site "
    note += f"with {FEWEST_TO_NAME} patients or more."
    if hidden := [column for column, rows in by_column.items() if not rows]:
        note += f" These columns are not shown, as they have no few, common values: {wording.listed(hidden)}."
    return Table(
        "characteristics",
        "Characteristics of the development and the held-out cases.",
        pd.DataFrame(found).reindex(columns=columns),
        ["Characteristic", "", *(split.capitalize() if site == ALL else site for split, site in places)],
        once([[*label, *own] for label, own in cells.items()]),
        note,
    )
