"""ER, PR, HER2 and Ki-67 results, read as laboratories write them."""

import re
import unicodedata
from dataclasses import dataclass

POSITIVE_PERCENT = 1.0
FLAGGED = "flagged"
"""In place of a model's Ki-67 that should not be used."""

_POSITIVE = re.compile(
    r"(?:(?:low|weak|moderate|strong|focal)(?:ly)? )?(?:pos|positive)|\+ve|p|yes|y|true|amplified|amp"
)
_NEGATIVE = re.compile(r"neg|negative|-|-ve|n|no|false|(?:not |non[- ]?|un)amplified")
_EQUIVOCAL = re.compile(r"equivocal|borderline|indeterminate|\+/-|±")
_ABSENT = re.compile(
    r"|na|n/a|nan|nd|null|none|unknown|pending|not (?:done|performed|available|evaluated|tested|applicable)"
)
_NUMBER = r"(\d+(?:\.\d+)?|\.\d+)"
_SIGNS = str.maketrans({"−": "-", "–": "-", "—": "-", "≤": "<=", "≥": ">="})


@dataclass(frozen=True)
class Status:
    positive: bool | None
    why_not: str = ""
    """Where `positive` is None."""


@dataclass(frozen=True)
class Span:
    """The percentages that a result allows: `<10%` is 0 up to, but without, 10."""

    low: float
    high: float
    open_high: bool = False

    def at_least(self, cut: float) -> bool | None:
        if self.low >= cut:
            return True
        return False if self.high < cut or (self.open_high and self.high == cut) else None


def tidy(cell: str) -> str:
    plain = unicodedata.normalize("NFKC", cell).translate(_SIGNS).casefold().rstrip(". ")
    text = re.sub(r"(?<=\d),(?=\d)", ".", " ".join(plain.split()))
    return text[1:-1] if re.fullmatch(r"\[[^][]*\]|\([^()]*\)", text) else text


def percent(text: str) -> Span | None:
    if match := re.fullmatch(rf"{_NUMBER} ?%? ?(?:-|to) ?{_NUMBER} ?%?", text):
        span = Span(float(match[1]), float(match[2]))
    elif match := re.fullmatch(rf"(<=|>=|<|>|~)? ?{_NUMBER} ?%?", text):
        sign, value = match[1] or "", float(match[2])
        span = Span(0 if "<" in sign else value, 100 if ">" in sign else value, open_high=sign == "<")
    else:
        return None
    return span if span.low <= span.high <= 100 else None


def _word(text: str) -> Status | None:
    if _ABSENT.fullmatch(text):
        return Status(None, "is missing")
    if _EQUIVOCAL.fullmatch(text):
        return Status(None, "is equivocal")
    if _POSITIVE.fullmatch(text) or text == "+":
        return Status(True)
    return Status(False) if _NEGATIVE.fullmatch(text) else None


def _parts(text: str) -> list[str]:
    """`positive (80%)` and `neg 1+` are two statements each."""
    match = re.fullmatch(r"(.+?) ?[(,;] ?(.+?)\)?|([a-z ]+?):? ([<>~\d].*)|(.*[%+]) ([a-z]+)", text)
    return [part for part in match.groups() if part] if match else []


def _agreed(text: str, statuses: list[Status | None]) -> Status:
    if not statuses or None in statuses:
        return Status(None, f"{text!r} is not a result that can be read")
    if len({status.positive for status in statuses if status}) > 1:
        return Status(None, f"{text!r} contradicts itself")
    return next(status for status in statuses if status)


def hormone_receptor(cell: str) -> Status:
    """ER or PR. One per cent or more is positive."""

    def one(text: str) -> Status | None:
        if re.fullmatch(r"[123] ?\+|\+{2,3}", text):
            return Status(True)
        if span := percent(text):
            return Status(span.at_least(POSITIVE_PERCENT), f"{text!r} spans the 1% cut")
        return _word(text)

    text = tidy(cell)
    return one(text) or _agreed(text, [one(part) for part in _parts(text)])


def her2(ihc_cell: str, ish_cell: str = "", plus_is_a_score: bool = False) -> Status:
    """ISH outranks IHC. `plus_is_a_score` is for a column that also holds ++ or +++."""

    def one(text: str) -> Status | None:
        if text == "+" and plus_is_a_score:
            return Status(None, "'+' may be positive or 1+, as the column also holds ++ or +++")
        if match := re.fullmatch(r"(?:(?:ihc|score) ?)?\+?([0-3])(?:\.0)? ?\+?|(\+{2,3})", text):
            score = int(match[1]) if match[1] else len(match[2])
            return Status(None if score == 2 else score == 3, "is equivocal")
        return _word(text)

    ish_text = tidy(ish_cell)
    ish = _word({"1": "pos", "0": "neg", "1.0": "pos", "0.0": "neg"}.get(ish_text, ish_text))
    if ish is None:
        return Status(None, f"ISH {ish_text!r} is not positive or negative")
    text = tidy(ihc_cell)
    ihc = one(text) or _agreed(text, [one(part) for part in _parts(text)])
    if ish_text == "-" and ihc.positive:
        return Status(None, "ISH '-' may be negative or not done, beside a positive IHC; write neg or nothing")
    if ish.positive is not None:
        return ish
    if ihc.positive is None and ihc.why_not == "is equivocal":
        return Status(None, "is equivocal (2+) without an ISH result")
    return ihc


def ki67_high(cell: str, cut: float) -> Status:
    if (text := tidy(cell)) == FLAGGED:
        return Status(None, "was flagged, or failed, in the model's scores")
    if span := percent(text):
        return Status(span.at_least(cut), f"{text!r} spans the {cut:g}% cut")
    return Status(None, "is missing" if _ABSENT.fullmatch(text) or text == "-" else f"{text!r} is not a percentage")
