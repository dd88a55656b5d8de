"""What monitoring found and what to do about it, in sentences for the page, the terminal and Markdown."""

from collections.abc import Iterator
from typing import Any

from mastos.report.text import escaped, markdown_table, printable, terminal_table
from mastos.report.wording import counted, listed
from mastos.validation.monitoring.cases import NO_SITE

Record = dict[str, Any]
"""The contents of monitor.json, or one of its alarms or streams."""
_HEADER = ("watched", "where", "validation", "so far", "patients", "alarm")
_ORDER = ("performance", "policy", "calibration", "input", "unanswered", "mix")
_MOST_CHECKS_NAMED = 3
# The test of the input follows most of the cases, so it can alarm where their mean has hardly moved.
_LEAST_SHIFT = 0.2


def value(number: float | None, unit: str) -> str:
    """Return a stream's figure with the digits that suit it, or a dash for none."""
    if number is None:
        return "–"
    return f"{number:.1%}" if unit == "share" else f"{number:z.{ {'points': 1, 'distance': 2}.get(unit, 3) }f}"


def place(of: Record) -> str:
    """Return the site of an alarm or a stream, or what its sites have in common."""
    if of["site"]:
        return of["site"]
    if of["kind"] == "policy":
        return "all sites"
    return f"the {of['sites']} {'new' if of['compared_with'] == 'other sites' else 'known'} sites together"


def _at(of: Record) -> str:
    return "in the results without a site" if of["site"] == NO_SITE else f"at {place(of)}"


def word(record: Record) -> str:
    """Return the outcome in a word or two."""
    return "Alarm" if record["alarm"] else "No alarm" if record["tested"] else "Nothing to compare"


def sentences(record: Record) -> Record:
    """Return what the outcome rests on, what changed, and what to do."""
    cases, judged = (sum(folder[count] for folder in record["folders"]) for count in ("cases", "with_truth"))
    basis = (
        f"{counted(cases, 'new case')} in {counted(len(record['folders']), 'folder')}, {judged:,} with their truth, "
        f"against a validation on {counted(record['validation_patients'], 'held-out patient')}."
    )
    return {"basis": basis, "changes": list(_changes(record)), "advice": list(_advice(record))}


def _changes(record: Record) -> Iterator[str]:
    alarms = sorted(record["alarms"], key=lambda alarm: _ORDER.index(alarm["kind"]))
    missed, shifted = [alarm for alarm in alarms if alarm["kind"] == "policy"], set()
    for alarm in alarms:
        at, since = _at(alarm), value(alarm["since"], alarm["unit"])
        if alarm["kind"] == "policy":
            if alarm is missed[0]:
                yield _missed(missed)
            continue
        when = f"It began at about folder {alarm['began']}, and showed by folder {alarm['noticed']}"
        when += f", on {counted(alarm['patients'], 'patient')}."
        when += " Later folders no longer show it." if alarm["has_passed"] else ""
        if alarm["unit"] != "distance" and None in (alarm["before"], alarm["since"]):
            yield f"{alarm['title']} {at} has got worse, though too few classes are there to give a figure. {when}"
        elif alarm["unit"] != "distance":
            yield f"{alarm['title']} {at} went from {value(alarm['before'], alarm['unit'])} to {since}. {when}"
        elif at not in shifted:
            shifted.add(at)
            most = f", most in {listed(alarm['features'])}" if alarm["features"] else ""
            is_shifted = (alarm["since"] or 0) >= _LEAST_SHIFT
            how = f"shifted by {since} standard deviations{most}" if is_shifted else "changed its spread or its shape"
            yield f"The input {at} has {how}. {when}"


def _missed(alarms: list[Record]) -> str:
    named = [f"{own['title']} is {own['since']:.3g} (bar: {own['bar']})" for own in alarms[:_MOST_CHECKS_NAMED]]
    more = f", and {len(alarms) - len(named)} more" if len(alarms) > len(named) else ""
    return f"The policy is no longer met, from folder {alarms[0]['noticed']} on: {'; '.join(named)}{more}."


def _advice(record: Record) -> Iterator[str]:
    name, alarms = record["name"], record["alarms"]
    if not alarms:
        return
    sites = [site for site in dict.fromkeys(alarm["site"] for alarm in alarms) if site and site != NO_SITE]
    if record["action"] == "roll back":
        if previous := record["previous_version"]:
            yield f"Roll back: `mastos rollback {name}` restores version {previous}."
        else:
            yield "Stop using this champion: there is no earlier one to roll back to."
        yield "First make sure that the labels or the readers' scores are right, and mean what they did."
    elif worse := [site for site in record["worse_at"] if site != NO_SITE]:
        yield f"Do not rely on the answers at {listed(worse)} for now."
    if any(alarm["kind"] in ("input", "unanswered") for alarm in alarms):
        also = " An earlier champion may do no better on such input." if record["action"] == "roll back" else ""
        yield f"Find out whether a scanner, a stain or a protocol has changed.{also}"
    yield (
        f"Validate {f'at {listed(sites)}' if sites else 'again'}: add recent cases with their truth to the held-out "
        f"cohort, and run `dvc repro` and `mastos promote {name}`. A pass makes them part of what is compared with."
    )


def _rows(record: Record) -> list[tuple[str, ...]]:
    """Return a line for each stream of the sites together, and for each single site's alarms."""
    has_together = {own["compared_with"] == "other sites" for own in record["streams"] if not own["site"]}
    return [
        (
            own["title"],
            place(own),
            "" if own["unit"] == "distance" else value(own["validation"]["estimate"], own["unit"]),
            value(own["so_far"]["estimate"], own["unit"]),
            str(own["so_far"]["patients"]),
            f"folder {own['alarm']}" if own["alarm"] else "",
        )
        for own in sorted(record["streams"], key=lambda own: own["site"] or f" {own['compared_with']}")
        if own["alarm"] or not own["site"] or (own["compared_with"] == "other sites") not in has_together
    ]


def _title(record: Record) -> str:
    return f"{record['registered_model']}, version {record['version']}"


def promise(record: Record) -> str:
    """Return the stated false-alarm rate."""
    rate, folders = record["false_alarm_rate"], record["per_folders"]
    return f"If nothing changes, the chance of any alarm is at most {rate:.0%} in {folders} folders."


def terminal(record: Record) -> str:
    """Return the outcome for the terminal. It stands both before and after its table, which may fill the screen."""
    outcome = printable(f"{_title(record)}: {word(record).upper()}.")
    lines = [f"- {printable(line)}" for line in (*record["changes"], *record["advice"], *record["notes"])]
    table = ["", terminal_table(_HEADER, rows), ""] if (rows := _rows(record)) else []
    return "\n".join([f"{outcome} {record['basis']}", *table, f"{outcome} {promise(record)}", *lines])


def markdown(record: Record) -> str:
    """Return the outcome as Markdown, for a workflow's summary."""
    parts = [
        f"## {escaped(_title(record))}: {word(record).lower()}",
        escaped(f"{record['basis']} {promise(record)}"),
        "\n".join(f"- {escaped(line)}" for line in (*record["changes"], *record["advice"], *record["notes"])),
        markdown_table(_HEADER, rows) if (rows := _rows(record)) else "",
    ]
    return "\n\n".join(filter(None, parts)) + "\n"
