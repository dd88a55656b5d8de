"""A plan in words, as a table and as a page. All of it comes from simulated cohorts, and says so."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter

from mastos.cohort.tables import write_table
from mastos.core.errors import bad_input, refuse_file_as_folder
from mastos.core.files import holds_text, write_json
from mastos.report import wording
from mastos.report.figures import COLOURS, GREY, Picture, picture
from mastos.report.pages import render_page, write_page
from mastos.report.text import printable, terminal_table
from mastos.validation.planning.cohorts import Cohorts
from mastos.validation.planning.expectations import MOST_PATIENTS
from mastos.validation.planning.search import Finding, Point
from mastos.validation.policy import Policy

FORMAT_VERSION = 1
RECORD, PAGE, _CURVE = "plan.json", "plan.html", "power_curve"
_FILES = (RECORD, PAGE, *(f"{_CURVE}.{kind}" for kind in ("csv", "svg", "pdf")))
_HEADER = ("patients", "chance of a pass", "95% interval", "cohorts passed", "most often held back by")
_SIMULATED = "Simulated cohorts: this follows from the assumptions, and is no evidence about a model."
_MOST_OBSTACLES, _MOST_REASONS = 6, 3
# Of sizes that are closer than this, the table shows one.
_APART = 1.2

Record = dict[str, Any]


def plan_record(found: Finding, cohorts: Cohorts, policy: Policy, seed: int) -> Record:
    """Return the plan as plan.json holds it. It has aggregates only."""
    planned = found.planned
    sites = cohorts.site_sizes(planned.patients).tolist() if planned else None
    return {
        "format_version": FORMAT_VERSION,
        "simulated": True,
        "power": found.power,
        "patients": planned and planned.patients,
        "patients_low": found.patients_low,
        "patients_high": found.patients_high,
        "patients_by_site": sites,
        "chance": planned and planned.chance,
        "chance_low": planned and planned.low,
        "chance_high": planned and planned.high,
        "hardest_check": next(iter(found.always_fails or found.obstacles), None),
        "held_back": [{"check": name, "share": share} for name, share in found.obstacles.items()],
        "dips": [{"above": start, "until": stop} for start, stop in found.dips],
        "conclusion": _conclusion(found, sites),
        "findings": _with_a_size(found, planned, sites, policy) if planned and sites else _without_a_size(found),
        "assumptions": cohorts.assumptions(),
        "cohorts": found.simulated,
        "seed": seed,
        "curve": [asdict(point) for point in found.curve],
        "policy": policy.as_written(),
    }


def _percent(chance: float) -> str:
    """Return a chance in whole percent, but never as certain."""
    return ">99%" if chance >= 0.995 else "<1%" if chance < 0.005 else f"{chance:.0%}"


def _interval(low: float, high: float) -> str:
    return " to ".join(dict.fromkeys(map(_percent, (low, high))))


def _aim(found: Finding) -> str:
    return f"a chance of a pass of {100 * found.power:.3g}%"


def _best(found: Finding) -> Point:
    return max((point for point in found.curve if point.cohorts), key=lambda point: point.chance)


def _conclusion(found: Finding, sites: list[int] | None) -> str:
    if found.always_fails:
        return f"No number of patients will do: the expected model fails on {wording.listed(found.always_fails)}."
    if found.planned is None or sites is None:
        gives = "is sure to give" if _best(found).high >= found.power else "gives"
        return f"No cohort of up to {MOST_PATIENTS:,} patients {gives} {_aim(found)}."
    if len(sites) == 1:
        spread = "at one site"
    elif min(sites) == max(sites):
        spread = f"with {sites[0]:,} at each of {len(sites)} sites"
    else:
        spread = f"with {min(sites):,} to {max(sites):,} at each of {len(sites)} sites"
    return f"Plan for {found.planned.patients:,} patients, {spread}, for {_aim(found)}."


def _with_a_size(found: Finding, planned: Point, sites: list[int], policy: Policy) -> list[str]:
    chance = f"The chance at that size is {_percent(planned.chance)} ({_interval(planned.low, planned.high)})."
    if planned.patients == policy.min_patients:
        size = f"The policy asks for no fewer than {policy.min_patients:,} patients."
    elif found.patients_high:
        size = f"The error of simulation leaves the size between {found.patients_low:,} and {found.patients_high:,}."
    else:
        size = f"The curve is so flat that any size from {found.patients_low:,} on may be the right one."
    said = [f"{chance} {size}"]
    if found.obstacles:
        (hardest, share), *others = list(found.obstacles.items())[:_MOST_REASONS]
        among = f"{_percent(share)} of the {found.obstacles_among:,} cohorts near that size"
        following = " and ".join(f"{name} with {_percent(own)}" for name, own in others)
        then = f" Next: {following}." if others else ""
        said.append(f"The check that needs the most patients is {hardest}. It holds back {among}.{then}")
    if "site" in policy.groups and (small := sum(size < policy.min_patients for size in sites)):
        said.append(
            f"At that size, a site of under {policy.min_patients} patients is not judged alone, and the plan has "
            f"{wording.counted(small, 'such site')}. A pass then says little about each of them."
        )
    return [*said, *(_dip(found, start, stop) for start, stop in found.dips)]


def _dip(found: Finding, start: int, stop: int | None) -> str:
    where = f"between about {start:,} and {stop:,}" if stop else f"above about {start:,}"
    points = [point for point in found.curve if start < point.patients < (stop or MOST_PATIENTS + 1)]
    worst = min((point for point in points if point.cohorts), key=lambda point: point.chance, default=points[0])
    cause = f", mostly because of {worst.held_back_by}" if worst.held_back_by else ""
    return (
        f"Caution: {where} patients, the chance is too low again. It is {_percent(worst.chance)} at "
        f"{worst.patients:,}{cause}. That happens where a group has just become large enough to be judged alone."
    )


def _without_a_size(found: Finding) -> list[str]:
    largest, names = found.curve[-1], (found.always_fails or list(found.obstacles))[:_MOST_REASONS]
    said = [f"At {largest.patients:,} patients, {largest.passed} of {largest.cohorts} simulated cohorts pass."]
    for name in names:
        result = found.at_largest[name]
        example = wording.reason(result).removesuffix(wording.more_patients(result)).strip()
        said.append(f"{name} holds back {found.obstacles[name]:.0%} of them. One verdict says: {example}")
    best = _best(found)
    if found.always_fails and best.chance >= 0.1:
        said.append("A small cohort may still pass, by luck or with too few cases for that check to be judged.")
    elif best.chance >= 0.1:
        chance = f"{_percent(best.chance)} ({_interval(best.low, best.high)})"
        unsure = " More --cohorts would narrow that." if best.high >= found.power else ""
        said.append(f"The best chance is {chance}, at {best.patients:,} patients.{unsure}")
    by_site = any(found.at_largest[name].by == "site" for name in names)
    remedy = "a better model, fewer and larger sites" if by_site else "a better model"
    return [*said, f"It takes {remedy}, or another bar. Settle that before any case is collected."]


def _table_rows(record: Record) -> list[tuple[str, ...]]:
    """Return the sizes that were simulated, thinned out in favour of the planned one and those with most cohorts."""
    simulated = [point for point in record["curve"] if point["cohorts"]]
    kept: list[dict[str, Any]] = []
    first = record["patients"] or MOST_PATIENTS
    for point in sorted(simulated, key=lambda own: (own["patients"] != first, -own["cohorts"])):
        near = (own for own in kept if 1 / _APART < own["patients"] / point["patients"] < _APART)
        if all(abs(own["chance"] - point["chance"]) > 0.2 for own in near):
            kept.append(point)
    return [
        (
            f"{point['patients']:,}" + (" (plan)" if point["patients"] == record["patients"] else ""),
            _percent(point["chance"]),
            _interval(point["low"], point["high"]),
            f"{point['passed']} of {point['cohorts']}",
            point["held_back_by"] or "",
        )
        for point in sorted(kept, key=lambda own: own["patients"])
    ]


def _method(record: Record) -> str:
    return (
        f"The gate judged {record['cohorts']:,} cohorts, from seed {record['seed']}. Each chance is read from one "
        "curve through all of them. The 95% intervals allow for the error of simulation, and not for wrong assumptions."
    )


def terminal_plan(record: Record) -> str:
    """Return a plan for the terminal."""
    findings, assumptions = ([f"- {printable(line)}" for line in record[part]] for part in ("findings", "assumptions"))
    table = terminal_table(_HEADER, _table_rows(record))
    opening = [printable(record["conclusion"]), *findings]
    return "\n".join([*opening, "", table, "", "It assumes:", *assumptions, "", _method(record), _SIMULATED])


@picture
def _power_curve(record: Record) -> Figure:
    """Draw the chance of a pass against the patients, with the share that passed at each simulated size."""
    curve = pd.DataFrame(record["curve"])
    simulated = curve[curve["cohorts"] > 0]
    figure = Figure(figsize=(7.5, 3.8))
    axes = figure.subplots()
    axes.fill_between(curve["patients"], curve["low"], curve["high"], alpha=0.15, linewidth=0, label="95% interval")
    axes.plot(curve["patients"], curve["chance"], color=COLOURS[0], label="Chance of a pass")
    shares, areas = simulated["passed"] / simulated["cohorts"], 6 + simulated["cohorts"].clip(upper=400) / 5
    label = "Share passed (larger for more cohorts)"
    axes.scatter(simulated["patients"], shares, areas, color=GREY, alpha=0.7, linewidth=0, clip_on=False, label=label)
    axes.axhline(record["power"], color=GREY, linestyle=":", linewidth=1)
    if record["patients"]:
        axes.axvline(record["patients"], color=COLOURS[1], linewidth=1.2, label=f"Plan: {record['patients']:,}")
    axes.set(xscale="log", ylim=(0, 1), xlabel="Held-out patients", ylabel="Chance of a pass")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5)))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper center", ncols=4)
    return figure


def _curve_picture(record: Record) -> Picture:
    return _power_curve(record).stamped("Simulated cohorts")


def _page_values(record: Record, curve: Picture) -> dict[str, Any]:
    return {
        "plan": record,
        "header": _HEADER,
        "rows": _table_rows(record),
        "held_back": record["held_back"][:_MOST_OBSTACLES],
        "curve": curve.uri,
        "method": _method(record),
        "simulated": _SIMULATED,
    }


def notebook_plan(record: Record) -> str:
    """Return a plan as a part of a page, for a notebook."""
    return render_page("plan_body.html", **_page_values(record, _curve_picture(record)))


def claim_folder(folder: Path) -> None:
    """Refuse a folder in which a plan would replace a user's own file. It may replace an earlier plan."""
    refuse_file_as_folder(folder)
    if holds_text(folder / RECORD, '"hardest_check"'):
        print(f"This replaces the earlier plan in {folder}.")
    elif taken := [name for name in _FILES if (folder / name).exists()]:
        found = f"{' and '.join(taken)}, which no plan wrote"
        raise bad_input("a folder without other results", found, "Move it away, or give another --out.", folder)


def write_plan(folder: Path, record: Record) -> None:
    """Write plan.json, plan.html, and the power curve as CSV, SVG and PDF."""
    write_json(folder / RECORD, record)
    write_table(folder / f"{_CURVE}.csv", pd.DataFrame(record["curve"]).assign(simulated="true"))
    curve = _curve_picture(record)
    curve.write(folder, _CURVE)
    write_page(folder / PAGE, "plan.html", **_page_values(record, curve))
