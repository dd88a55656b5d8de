"""Keeping a study's front page, outputs/index.html, in line with its endpoints."""

from mastos.report.index import IndexEntry, write_index
from mastos.study.study import Study

ELSEWHERE = "elsewhere.html"


def refresh_index(study: Study) -> None:
    """Write the page that leads to every endpoint's report and galleries."""
    outputs, entries = study.root / "outputs", []
    for name, endpoint in study.endpoints.items():
        pages = {"At other hospitals": endpoint.output(ELSEWHERE)}
        pages |= {"Cross-site study": endpoint.output("cross_site", "report.html")} | endpoint.task.galleries(endpoint)
        links = {title: path.relative_to(outputs).as_posix() for title, path in pages.items() if path.exists()}
        entries.append(IndexEntry(name, endpoint.task_name, links))
    write_index(outputs, study.name, entries)
