"""Commands that judge models, move the champion and watch it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import mastos
from mastos.cli.arguments import NOT_PASSED, AnyName, Name, OutFolder

if TYPE_CHECKING:
    from mastos.registry.promotion import Decision

Summary = Annotated[Path | None, typer.Option(metavar="FILE", help="Append a Markdown summary to this file.")]


def evaluate(
    predictions: Annotated[Path, typer.Argument(metavar="CSV", help="Any model's predictions table.")],
    policy: Annotated[Path, typer.Option(metavar="YAML", help="The checks and their bars.")],
    out: OutFolder,
    champion: Annotated[Path | None, typer.Option(metavar="CSV", help="The model in use, on the same cases.")] = None,
    training: Annotated[Path | None, typer.Option(metavar="CSV", help="The training cases, to check leakage.")] = None,
) -> None:
    """Judge a predictions table against a policy. Needs no study."""
    result = mastos.evaluate(predictions, policy, champion=champion, training=training, out=out)
    print(f"{result}\nReport: {out / 'report.html'}")
    raise typer.Exit(0 if result.verdict == "pass" else NOT_PASSED)


def _announce(decision: "Decision", summary: Path | None) -> bool:
    from mastos.report.text import markdown_summary, terminal_summary

    endpoint, verdict = decision.judged.endpoint, decision.judged.verdict
    notes = [*decision.notes, *filter(None, [decision.message])]
    print(f"{terminal_summary(endpoint.model_name, verdict, notes)}\nReport: {endpoint.output('gate', 'report.html')}")
    _append(summary, markdown_summary(endpoint.model_name, verdict, notes))
    return decision.accepted


def _append(summary: Path | None, markdown: str) -> None:
    if summary:
        with summary.open("a", encoding="utf-8") as stream:
            stream.write(markdown + "\n")


def gate(
    name: AnyName = None,
    base: Annotated[
        str | None, typer.Option(metavar="REV", help="Use this revision's policy and held-out cases.")
    ] = None,
    summary: Summary = None,
) -> None:
    """Compute the verdict again, with the champion, as an exit code."""
    from mastos.registry import promotion
    from mastos.registry.bar import base_endpoints
    from mastos.registry.tracking import send_waiting
    from mastos.study.study import read_study

    study = read_study()
    send_waiting(study.root)
    names = [name] if name else dict.fromkeys([*study.endpoints, *(base_endpoints(study, base) if base else [])])
    passed = [_announce(promotion.gate(study.endpoint(own), base), summary) for own in names]
    raise typer.Exit(0 if all(passed) else NOT_PASSED)


def promote(name: AnyName = None, summary: Summary = None) -> None:
    """Make the model the champion, if it passes the gate."""
    from mastos.registry import promotion
    from mastos.registry.tracking import send_waiting
    from mastos.study.study import read_study

    study = read_study()
    send_waiting(study.root)
    promoted = [_announce(promotion.promote(endpoint), summary) for endpoint in study.select(name)]
    raise typer.Exit(0 if all(promoted) else NOT_PASSED)


def rollback(name: Name) -> None:
    """Restore the previous champion."""
    from mastos.registry import promotion
    from mastos.study.study import read_study

    print(promotion.rollback(read_study().endpoint(name)))


def history(name: Name) -> None:
    """Show every look at the held-out results, and who promoted what, when, and on what evidence."""
    from mastos.registry.connection import connect
    from mastos.registry.elsewhere import history_with_evidence
    from mastos.registry.history import history_lines, read_history
    from mastos.registry.models import aliased
    from mastos.registry.tracking import send_waiting
    from mastos.study.cohort_reuse import under_other_names
    from mastos.study.held_out import held_out_of
    from mastos.study.looks import ledger_of
    from mastos.study.study import read_study

    endpoint = read_study().endpoint(name)
    send_waiting(endpoint.root)
    with connect(endpoint.root) as registry:
        events, champion = read_history(registry, endpoint), aliased(registry, endpoint.model_name)
    lines = history_lines(events, held_out_of(endpoint).id)
    lines += under_other_names((ledger := ledger_of(endpoint)).read(), ledger.others())
    print(
        *history_with_evidence(lines, events, champion),
        f"{endpoint.model_name}: " + (f"the champion is version {champion.version}." if champion else "no champion."),
        sep="\n",
    )


def monitor(
    name: Name,
    results: Annotated[list[Path], typer.Argument(metavar="RESULTS...", help="Folders from `predict`, oldest first.")],
    out: OutFolder,
    labels: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Labels or readers' scores that came later, by case_id. May be repeated."),
    ] = None,
    summary: Summary = None,
) -> None:
    """Compare the champion's results in use with its validation, and exit with 1 on an alarm."""
    found = mastos.monitor(name, results, out=out, labels=labels or ())
    print(f"{found}\nPage: {found.page}")
    _append(summary, found.markdown)
    raise typer.Exit(NOT_PASSED if found.alarm else 0)


def accounts(
    gate: Annotated[str, typer.Option(metavar="NAME", help="The account of pull requests, which cannot write models.")],
    promoter: Annotated[str, typer.Option(metavar="NAME", help="The account of the promotion job.")],
) -> None:
    """Give two accounts their rights on an MLflow server with built-in auth. Run it as the administrator."""
    from mastos.registry.access import set_up_accounts
    from mastos.study.study import read_study

    set_up_accounts(read_study(), gate, promoter)
