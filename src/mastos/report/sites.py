"""The headline figure at each site, as the sections of a forest plot."""

from dataclasses import asdict

from mastos.report.figures import Picture
from mastos.report.plots import Line, Section, forest
from mastos.validation.checks import POOLED
from mastos.validation.context import Figure
from mastos.validation.results import ALL
from mastos.validation.verdict import Verdict

_ACROSS_SITES = {"pooled": "Random-effects mean of the sites", "next_site": "To expect at a new site"}
_FEWEST_TO_DRAW = 10


def measure_of(figure: Figure) -> str:
    """Return what a headline figure measures, as "AUROC" or "ICC against the readers' mean"."""
    return " against the ".join(filter(None, [figure["title"], figure["subject"]]))


def held_out_section(verdict: Verdict, described: dict[str, list[Figure]]) -> Section:
    """Return the held-out sites with the bars that they were held to, their total, and what they suggest together."""
    total, *sites = described["external"]
    judged = [
        result
        for result in verdict.checks
        if (result.title, result.subject) == (total["title"], total["subject"])
        and (result.by == "site" or result.group == ALL)
    ]
    bars = {result.group: result.at_least for result in judged}
    lines = [Line.of(site, site["group"], bar=bars.get(site["group"])) for site in sites]
    lines += [Line.of(asdict(r), "The small sites together", bar=r.at_least) for r in judged if r.group == POOLED]
    lines.append(Line.of(total, "All held-out patients", "total", bars.get(ALL)))
    for figure in described.get("across_sites", []):
        kind = "total" if figure["check"] == "pooled" else "prediction"
        lines.append(Line.of(figure, _ACROSS_SITES[figure["check"]], kind))
    return Section("Held-out sites", lines)


def development_section(described: dict[str, list[Figure]]) -> Section:
    """Return the out-of-fold figures of the development sites that are large enough to show, and their total."""
    lines = [Line.of(site, site["group"]) for site in described["internal"][1:] if site["patients"] >= _FEWEST_TO_DRAW]
    lines += [Line.of(total, "All development patients", "total") for total in described["internal"][:1]]
    return Section("Development sites, out-of-fold", lines, muted=True)


def by_site(verdict: Verdict, described: dict[str, list[Figure]]) -> Picture:
    """Return the forest plot of the held-out sites, above the development sites."""
    sections = [held_out_section(verdict, described), development_section(described)]
    return forest(sections, measure_of(described["external"][0]))
