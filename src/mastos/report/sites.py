"""The headline figure at each site, and across them, as forest plots and in words."""

from dataclasses import asdict

from mastos.report.figures import Picture
from mastos.report.plots import Kind, Line, Section, forest
from mastos.report.wording import counted, interval, number
from mastos.validation.checks import POOLED
from mastos.validation.context import Figure
from mastos.validation.pooling import NEXT_SITE, POOLED_FIGURE
from mastos.validation.results import ALL
from mastos.validation.verdict import Verdict

_ACROSS_SITES: dict[str, tuple[str, Kind]] = {
    POOLED_FIGURE: ("Random-effects mean of sites", "total"),
    NEXT_SITE: ("To expect at the next hospital", "prediction"),
}
_FEWEST_TO_DRAW = 10
_MOST_BESIDE_HELD_OUT = 5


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
    lines += [Line.of(figure, *_ACROSS_SITES[figure["check"]]) for figure in described["across_sites"]]
    return Section("Held-out sites", lines)


def _development_sites(described: dict[str, list[Figure]]) -> list[Line]:
    """Return the development sites that have a figure and enough patients, the largest first."""
    sites = sorted(described["internal"][1:], key=lambda site: -site["patients"])
    drawn = [site for site in sites if site["patients"] >= _FEWEST_TO_DRAW and site["estimate"] is not None]
    return [Line.of(site, site["group"]) for site in drawn]


def _development_section(described: dict[str, list[Figure]], sites: list[Line]) -> Section:
    total = [Line.of(figure, "All development patients", "total") for figure in described["internal"][:1]]
    return Section("Development, out-of-fold", [*sites, *total], muted=True)


def by_site(verdict: Verdict, described: dict[str, list[Figure]]) -> Picture:
    """Return the forest plot of the held-out sites, above the development cohort and, if they are few, its sites."""
    sites = _development_sites(described)
    development = _development_section(described, sites if len(sites) <= _MOST_BESIDE_HELD_OUT else [])
    return forest([held_out_section(verdict, described), development], measure_of(described["external"][0]))


def by_development_site(described: dict[str, list[Figure]]) -> Picture | None:
    """Return the forest plot of the development sites, or None if they are few enough to be in `by_site`."""
    if len(sites := _development_sites(described)) <= _MOST_BESIDE_HELD_OUT:
        return None
    return forest([_development_section(described, sites)], measure_of(described["internal"][0]))


def across_sites(described: dict[str, list[Figure]]) -> list[str]:
    """Return the pooled figure and the prediction interval in words, or nothing if the sites are too few."""
    said = []
    for figure in described["across_sites"]:
        if figure["check"] == POOLED_FIGURE:
            value = f"{number(figure['estimate'])} (95% interval {interval(figure)})"
            said.append(f"Pooled over the held-out sites, the {figure['title']} is {value}. {figure['note']}")
        else:
            said.append(f"The prediction interval is {interval(figure)}. {figure['note']}")
    return said


def on_development(described: dict[str, list[Figure]]) -> str:
    """Return what the development figures are, and how many sites have no line. Nothing if there are none."""
    if not described["internal"]:
        return ""
    said = "Development figures are out-of-fold, and never count towards the verdict."
    if undrawn := len(described["internal"]) - 1 - len(_development_sites(described)):
        said += f" Their total also takes in {counted(undrawn, 'site')} with too few patients, or no figure."
    return said
