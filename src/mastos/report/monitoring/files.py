"""The files of one monitoring: monitor.json and the page."""

from collections.abc import Sequence
from pathlib import Path

from mastos.core.errors import bad_input, refuse_file_as_folder
from mastos.core.files import read_json, write_json, write_text
from mastos.core.unversioned import keep_folder_out_of_git
from mastos.report import wording
from mastos.report.monitoring import charts, words
from mastos.report.monitoring.words import Record
from mastos.report.pages import render_page

RECORD, PAGE = "monitor.json", "monitor.html"
_MOST_DRAWN = 12


def claim_folder(folder: Path, model_name: str) -> None:
    """Refuse a folder in which monitoring would replace anything but an earlier one of the same registered model."""
    refuse_file_as_folder(folder)
    if taken := [name for name in (RECORD, PAGE) if (folder / name).exists()]:
        earlier = read_json(folder / RECORD) if RECORD in taken else None
        owner = earlier.get("registered_model") if isinstance(earlier, dict) else None
        if owner != model_name:
            found = f"the monitoring of {owner}" if owner else f"{' and '.join(taken)} from elsewhere"
            raise bad_input("a folder without other results", found, "Move it away, or give another --out.", folder)


def write_monitoring(folder: Path, record: Record, results: Sequence[Path]) -> Path:
    """Write monitor.json and the page, and return the page's path. Only the page names the folders of `results`."""
    groups: dict[str, list[Record]] = {}
    for stream in record["streams"]:
        groups.setdefault(words.place(stream), []).append(stream)

    def has_alarm(streams: list[Record]) -> bool:
        return any(stream["alarm"] for stream in streams)

    def rank(name: str) -> tuple[bool, bool, int]:
        streams = groups[name]
        return not has_alarm(streams), bool(streams[0]["site"]), -max(own["so_far"]["patients"] for own in streams)

    sections = [
        {
            "name": name,
            "streams": groups[name],
            "alarm": has_alarm(groups[name]),
            "charts": [charts.evidence(groups[name]), charts.by_folder(groups[name])] if place < _MOST_DRAWN else [],
        }
        for place, name in enumerate(sorted(groups, key=rank))
    ]
    overall = [check for check in record["checks"] if not check["by"]]
    page = render_page(
        "monitor.html",
        r=record,
        sections=sections,
        checks_chart=charts.checks(overall, len(results)) if overall else None,
        folders=[str(path) for path in results],
        say=wording,
        words=words,
    )
    keep_folder_out_of_git(folder, (RECORD, PAGE))
    # A page without its record would be taken for somebody else's.
    write_json(folder / RECORD, record)
    write_text(folder / PAGE, page)
    return folder / PAGE
