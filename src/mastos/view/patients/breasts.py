"""What follows from all that is known of one breast: its surrogate subtype, and where the sources disagree."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from mastos.cohort.markers import MISSING, Status, ki67_high
from mastos.cohort.names import key
from mastos.report.wording import joined
from mastos.validation.policy import CLINICAL_CUTOFFS
from mastos.view.accounts import probabilities_in
from mastos.view.patients.findings import Finding, Receptors

_SUBTYPE, _LABORATORY = "The subtype", "the laboratory"
_IMPLIED = {
    "luminal_a": {"ER": True, "PR": True, "HER2": False, "Ki67": False},
    "luminal_b": {"ER": True},
    "her2_enriched": {"ER": False, "PR": False, "HER2": True},
    "tnbc": {"ER": False, "PR": False, "HER2": False},
}
"""What each subtype says of the markers, by the rule that labels it."""
_WORDS = {True: "positive", False: "negative"}


@dataclass(frozen=True)
class Surrogate:
    """A surrogate subtype with what it rests on, or none with the reason."""

    name: str
    why: str


@dataclass(frozen=True)
class Claim:
    """What one source says on one topic, such as ER. `words` say it in a sentence."""

    topic: str
    value: object
    words: str


@dataclass
class Breast:
    """The results that are taken to be of one breast. Ki67 is high from `ki67_cut` on."""

    side: str
    ki67_cut: float
    findings: list[Finding] = field(default_factory=list)
    receptors: list[Receptors] = field(default_factory=list)

    @property
    def _scores(self) -> list[Finding]:
        return [own for own in self.findings if own.marker == "ki67" and own.score is not None]

    @cached_property
    def surrogate(self) -> Surrogate:
        """Its subtype by the St Gallen rule."""
        if not self.receptors:
            return Surrogate("", "There are no receptor results.")
        ki67, basis = self._ki67()
        answers = {own.subtype(ki67) for own in self.receptors}
        if len(answers) > 1:
            return Surrogate("", "The laboratory's rows give different subtypes.")
        name, why_not = answers.pop()
        if not name:
            return Surrogate("", f"{why_not}.")
        by_ki67 = {own.subtype(Status(high)) for own in self.receptors for high in (True, False)}
        decided = f", and {basis} against a cut-off of {self.ki67_cut:g}%" if len(by_ki67) > 1 else ""
        return Surrogate(name, f"By the St Gallen rule, from the laboratory's ER, PR and HER2{decided}.")

    def _ki67(self) -> tuple[Status, str]:
        """Return whether Ki67 is high, and by what: a signed score, or else the laboratory's, or else the model's."""
        cut, signed, of_the_model = self.ki67_cut, [], []
        for own in self._scores:
            status = Status(None, doubt) if (doubt := own.doubt_at(cut)) else ki67_high(str(own.score), cut)
            if own.sign:
                signed.append((status, f"the signed Ki67 of {own.score_at(cut)}"))
            else:
                of_the_model.append((status, f"the model's unsigned Ki67 of {own.score_at(cut)}"))
        stated = [(ki67_high(own.ki67, cut), f"its Ki67 of {own.ki67}") for own in self.receptors]
        stated = [own for own in stated if own[0] != Status(None, MISSING)]
        if not (best := signed or stated or of_the_model):
            return Status(None, MISSING), ""
        if len({status.positive for status, _ in best}) > 1:
            return Status(None, f"has results that do not agree on the {cut:g}% cut"), ""
        return best[0][0], joined([said for _, said in best])

    @cached_property
    def disagreements(self) -> list[str]:
        """A sentence for each topic on which its sources differ."""
        claims: defaultdict[str, list[Claim]] = defaultdict(list)
        for claim in self._stated():
            claims[claim.topic].append(claim)
        # Beside a surrogate subtype, a call that contradicts a marker is seen to contradict that subtype.
        for claim in () if self.surrogate.name else self._implied():
            if claim.topic in claims:
                claims[claim.topic].append(claim)
        return [
            f"{topic}: {'; '.join(dict.fromkeys(claim.words for claim in own))}."
            for topic, own in claims.items()
            if len({claim.value for claim in own}) > 1
        ]

    def _calls(self) -> Iterator[tuple[Finding, str, str]]:
        """Yield each classifier's finding with its topic and its call."""
        for own in self.findings:
            if own.account.headline and (call := key(own.answer.get("predicted", ""))):
                classes, name = set(map(key, probabilities_in(own.answer))), own.answer.get("endpoint", own.source)
                is_marker = classes == set(_WORDS.values()) and name.upper() in _IMPLIED["tnbc"]
                yield own, _SUBTYPE if classes <= _IMPLIED.keys() else name.upper() if is_marker else name, call

    def _stated(self) -> Iterator[Claim]:
        if self.surrogate.name:
            yield Claim(_SUBTYPE, self.surrogate.name, f"{self.surrogate.name} by the receptors")
        for own, topic, call in self._calls():
            yield Claim(topic, call, f"{call} by {own.name}")
        for row in self.receptors:
            for marker, status in row.statuses.items():
                if status.positive is not None:
                    yield Claim(marker, _WORDS[status.positive], f"{_WORDS[status.positive]} by {_LABORATORY}")
        scores = [(str(own.score), f"{own.score_at(self.ki67_cut)} by {own.name}") for own in self._scores]
        scores += [(own.ki67, f"{own.ki67} by {_LABORATORY}") for own in self.receptors]
        for cut in dict.fromkeys([self.ki67_cut, CLINICAL_CUTOFFS[0], CLINICAL_CUTOFFS[-1]]):
            # The working group's low category includes its cut-off.
            least = cut if cut in (self.ki67_cut, CLINICAL_CUTOFFS[-1]) else cut + 0.005
            sides = [(high, words) for cell, words in scores if (high := ki67_high(cell, least).positive) is not None]
            yield from (Claim(self._at(cut), high, words) for high, words in sides)
            if len({high for high, _ in sides}) > 1:
                break

    def _implied(self) -> Iterator[Claim]:
        for own, topic, call in self._calls():
            for marker, is_positive in _IMPLIED[call].items() if topic == _SUBTYPE else ():
                by = f"by {own.name}, which calls it {call}"
                if marker == "Ki67":
                    yield Claim(self._at(self.ki67_cut), is_positive, f"under {self.ki67_cut:g}% {by}")
                else:
                    yield Claim(marker, _WORDS[is_positive], f"{_WORDS[is_positive]} {by}")

    @staticmethod
    def _at(cut: float) -> str:
        return f"Ki67, at the cut-off of {cut:g}%"
