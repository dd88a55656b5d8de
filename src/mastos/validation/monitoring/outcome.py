"""A validation, later results and a policy in; alarms and what to do about them out."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from mastos.validation.monitoring.bars import Bars, follow_policy
from mastos.validation.monitoring.cases import Cases
from mastos.validation.monitoring.changes import Track, follow
from mastos.validation.monitoring.streams import RATES
from mastos.validation.policy import Policy

FALSE_ALARM_RATE = round(sum(RATES.values()), 6)
Action = Literal["none", "validate", "roll back"]


@dataclass(frozen=True)
class Outcome:
    """All that monitoring found."""

    cases: Cases
    policy: Policy
    tracks: list[Track]
    bars: Bars

    @property
    def changed(self) -> list[Track]:
        """The streams with an alarm."""
        return [track for track in self.tracks if track.change]

    @property
    def first_alarm(self) -> int | None:
        """The folder after which the first alarm was raised, or None without any."""
        noticed = [track.change.noticed for track in self.tracks if track.change]
        return min([*noticed, *(folder for folder, _ in self.bars.missed)], default=None)

    @cached_property
    def worse_at(self) -> list[str]:
        """The single sites at which the answers are known to be worse."""
        sites = {track.group.site for track in self.changed if track.stream.kind == "performance"}
        sites |= {result.group for _, result in self.bars.missed if result.by == "site"}
        return sorted(site for site in sites & {track.group.site for track in self.tracks} if site)

    @property
    def action(self) -> Action:
        """Answers that are worse at the known sites together, or wherever they are judged, call for a rollback."""
        if self.first_alarm is None:
            return "none"
        judged = {t.group.site for t in self.tracks if t.stream.is_headline and (t.evidence >= 0).any()} - {None}
        fallen = [track.group for track in self.changed if track.stream.kind == "performance"]
        worse = {*self.worse_at, *(site for group in fallen for site in group.sites)}
        everywhere = judged <= worse if worse else any(not result.by for _, result in self.bars.missed)
        return "roll back" if everywhere or any(group.baseline is None for group in fallen) else "validate"


def watch(cases: Cases, policy: Policy) -> Outcome:
    """Hold the results against the validation and the policy. The same cases always give the same outcome."""
    return Outcome(cases, policy, follow(cases), follow_policy(cases, policy))
