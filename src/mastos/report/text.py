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
        for result in verdict.checks
    ]


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def terminal_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    cells = [[_printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def terminal_summary(title: str, verdict: Verdict, notes: Sequence[str] = ()) -> str:
    lines = [*wording.reasons(verdict), *wording.caveats(verdict), *notes]
    headline = f"{title}: {verdict.verdict.upper()}. {wording.HEADLINES[verdict.verdict]}"
    return "\n".join(
        [terminal_table(_HEADER, _rows(verdict)), "", headline, *(f"- {_printable(line)}" for line in lines)]
    )


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|~&#@$!]|\b_|_\b", lambda match: f"&#{ord(match[0])};", _printable(text))


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [map(_escaped, header), ["---"] * len(header), *(map(_escaped, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def markdown_summary(title: str, verdict: Verdict, notes: Sequence[str] = ()) -> str:
    lines = [f"- {_escaped(line)}" for line in (*wording.reasons(verdict), *wording.caveats(verdict), *notes)]
    heading = f"## {_escaped(title)}: {verdict.verdict}"
    return (
        "\n\n".join(
            [heading, wording.HEADLINES[verdict.verdict], "\n".join(lines), markdown_table(_HEADER, _rows(verdict))]
        )
        + "\n"
    )
