"""Following each stream in each group through the folders, and finding where it changed."""

from dataclasses import dataclass, replace

import numpy as np

from mastos.core.arrays import Floats, Ints
from mastos.stats import sequential
from mastos.validation.monitoring.cases import Cases, Group, groups_of
from mastos.validation.monitoring.streams import Stream, streams_of

# With less of the rate than this, a simulation would see too few false alarms to set a limit by.
_LEAST_TO_SHARPEN = 0.1
_STILL_SHOWS = 0.05


@dataclass(frozen=True)
class Change:
    """An alarm of one stream in one group."""

    noticed: int
    """The first folder after which the test passed its limit."""
    began: int
    """The folder at which the change most likely began."""
    before: Ints
    since: Ints
    """The cases on either side of that, up to the folder in which it was noticed."""


@dataclass(frozen=True)
class Track:
    """One stream in one group."""

    stream: Stream
    group: Group
    rows: Ints
    """The cases that count, one for each patient."""
    evidence: Floats
    """After each folder, the logarithm of the test's p over that of its limit. It alarms at 1, and is NaN untested."""
    change: Change | None


def follow(cases: Cases) -> list[Track]:
    """Test every stream in every group after each folder. A site's own alarm replaces one of its group."""
    groups = groups_of(cases)
    everyone = np.maximum(np.sum([group.weight for group in groups], axis=0), 1)
    tracks = [_track(cases, stream, group, group.weight / everyone) for stream in streams_of(cases) for group in groups]
    return [replace(track, change=None) if _is_due_to_some_sites(cases, track, tracks) else track for track in tracks]


def _track(cases: Cases, stream: Stream, group: Group, share: Floats) -> Track:
    rows = cases.one_each(stream.among & group.members)
    step, stratum = cases.folder[rows], group.stratum[rows]
    sizes = np.bincount(step, minlength=cases.folders + 1)
    rates = stream.rate * share * sequential.spending(cases.folders)
    limits = sequential.limits(sizes, rates, sharpen=stream.is_headline and share.max() >= _LEAST_TO_SHARPEN)
    evidence, change = np.full(cases.folders, np.nan), None
    for look in (np.flatnonzero(limits) + 1).tolist():
        so_far, weights = step <= look, sequential.start_weights(sizes[: look + 1])
        p = np.maximum(stream.test(rows[so_far], step[so_far], stratum[so_far]), 1e-300)
        evidence[look - 1] = np.log(sequential.look_p(p, weights)) / np.log(limits[look - 1])
        if change is None and evidence[look - 1] >= 1:
            began = 1 + int(np.where(weights > 0, p, np.inf).argmin())
            change = Change(look, began, rows[step < began], rows[so_far & (step >= began)])
    return Track(stream, group, rows, evidence, change)


def _is_due_to_some_sites(cases: Cases, track: Track, tracks: list[Track]) -> bool:
    """Return whether a change in several sites together is gone without those that have their own alarm for it."""
    if track.change is None or track.group.site:
        return False
    alarmed = [
        other.group.site
        for other in tracks
        if other.change and other.stream.kind == track.stream.kind and other.group.site in track.group.sites
    ]
    rows = np.concatenate([track.change.before, track.change.since])
    rows = rows[~(np.isin(cases.site[rows], np.array(alarmed, dtype=str)) & (cases.folder[rows] > 0))]
    is_since = (cases.folder[rows] >= track.change.began).astype(int)
    if not alarmed or not is_since.any():
        return bool(alarmed)
    return bool(track.stream.test(rows, is_since, track.group.stratum[rows])[0] > _STILL_SHOWS)
