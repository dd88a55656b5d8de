"""A verdict for the terminal and for Markdown. Aggregates only."""

import re
from collections.abc import Sequence

from mastos.report import wording
from mastos.validation.verdict import Verdict

_HEADER = ("check", "group", "estimate", "95% interval", "bar", "patients", "status")


def _rows(verdict: Verdict) -> list[tuple[str, ...]]:
    return [
        (
            wording.name(result),
            wording.where(result),
            wording.number(result.estimate, result.check),
            wording.interval(result, result.check),
            wording.bar(result),
            str(result.patients),
            result.status,
        )
        for result in wording.shown(verdict.checks)
    ]


def printable(text: str) -> str:
    """Return a user's text with a space for each character that could steer a terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def terminal_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Return a table as aligned, printable text."""
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _findings(verdict: Verdict, notes: Sequence[str]) -> list[str]:
    return [*wording.cautions(verdict), *wording.reasons(verdict), *wording.caveats(verdict), *notes]


def terminal_summary(title: str, verdict: Verdict, notes: Sequence[str] = ()) -> str:
    """Return a verdict for the terminal. It stands both before and after its table, which may fill the screen."""
    word = f"{title}: {verdict.verdict.upper()}."
    opening = map(printable, [f"{word} {wording.conclusion(verdict)}", *wording.basis(verdict)])
    findings = [f"- {printable(line)}" for line in _findings(verdict, notes)]
    return "\n".join([*opening, "", terminal_table(_HEADER, _rows(verdict)), "", printable(word), *findings])


def escaped(text: str) -> str:
    """Return a user's text so that Markdown shows it as it is."""
    return re.sub(r"[\\`*\[\]<>|~#@$!]|&(?=#|\w+;)|\b_|_\b", lambda match: f"&#{ord(match[0])};", printable(text))


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Return a table as Markdown, in which users' text stays text."""
    lines = [map(escaped, header), ["---"] * len(header), *(map(escaped, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def markdown_summary(title: str, verdict: Verdict, notes: Sequence[str] = ()) -> str:
    """Return a verdict as Markdown, for a pull request."""
    parts = [
        f"## {escaped(title)}: {verdict.verdict}",
        escaped(" ".join([wording.conclusion(verdict), *wording.basis(verdict)])),
        "\n".join(f"- {escaped(line)}" for line in _findings(verdict, notes)),
        markdown_table(_HEADER, _rows(verdict)),
    ]
    return "\n\n".join(parts) + "\n"
