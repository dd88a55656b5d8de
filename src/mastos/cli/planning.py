"""The command that says how many patients the gate will need."""

from pathlib import Path
from typing import Annotated, Any

import typer

import mastos
from mastos.core.errors import bad_input

NO_SIZE = 1
_TABLES = (".csv", ".tsv", ".xlsx")


def _option(metavar: str, description: str) -> Any:
    return typer.Option(metavar=metavar, help=description, show_default=False)


def plan(
    name: Annotated[
        str | None,
        typer.Argument(help="A task or an endpoint, for its policy and out-of-fold predictions.", show_default=False),
    ] = None,
    policy: Annotated[Path | None, _option("YAML", "The checks and their bars.")] = None,
    predictions: Annotated[Path | None, _option("CSV", "Resample this table's internal rows.")] = None,
    auroc: Annotated[float | None, _option("X", "A classifier's expected AUROC.")] = None,
    icc: Annotated[float | None, _option("X", "A scorer's expected ICC.")] = None,
    shares: Annotated[str | None, _option("LIST", "Class shares: 70,30 or other=70,tnbc=30. Default: 50,50.")] = None,
    sites: Annotated[str | None, _option("LIST", "Their number, or relative sizes as in 4,2,1. Default: 1.")] = None,
    groups: Annotated[
        list[str] | None, _option("COLUMN=LIST", "The same for a covariate of the policy, as in age=3. Repeatable.")
    ] = None,
    failure_rate: Annotated[float | None, _option("X", "The fraction of cases without an answer. Default: 0.")] = None,
    auroc_sd: Annotated[float | None, _option("X", "The SD of the true AUROC between sites. Default: 0.")] = None,
    calls: Annotated[str | None, _option("RULE", "even, as Mastos's models call, or most-probable.")] = None,
    set_coverage: Annotated[float | None, _option("X", "What prediction sets cover. Default: 0.9.")] = None,
    internal_auroc: Annotated[float | None, _option("X", "The out-of-fold AUROC, for `auroc_drop`.")] = None,
    internal_patients: Annotated[int | None, _option("N", "The patients behind that figure.")] = None,
    readers: Annotated[int | None, _option("N", "The readers who score each case. Default: 2.")] = None,
    against: Annotated[str | None, _option("WHOM", "--icc is against each reader (default), or their mean.")] = None,
    reader_icc: Annotated[
        float | None, _option("X", "The ICC of two readers. Default: they err like the model.")
    ] = None,
    bias: Annotated[float | None, _option("POINTS", "The model's score less the readers'. Default: 0.")] = None,
    bias_sd: Annotated[float | None, _option("POINTS", "The SD of that bias between sites. Default: 0.")] = None,
    quartiles: Annotated[str | None, _option("LOW,HIGH", "Of the true scores, in percent. Default: 10,30.")] = None,
    errors: Annotated[str | None, _option("KIND", "growing with the score (default), or constant.")] = None,
    power: Annotated[float, _option("X", "The chance of a pass to plan for. Default: 0.8.")] = 0.8,
    seed: Annotated[int, _option("N", "The same seed gives the same plan. Default: 0.")] = 0,
    cohorts: Annotated[int | None, _option("N", "About how many to simulate. Default: up to 1,000.")] = None,
    out: Annotated[Path | None, _option("DIR", "Also write plan.json, a page and the power curve.")] = None,
) -> None:
    """Say how many patients the gate will need, from simulated cohorts. Needs no study, and takes no look."""
    from mastos.report.planning import PAGE

    if name and not predictions and name.lower().endswith(_TABLES):
        predictions, name = Path(name), None
    words: dict[str, Any] = {"calls": calls, "against": against, "errors": errors}
    planned = mastos.plan(
        policy,
        name=name,
        predictions=predictions,
        auroc=auroc,
        icc=icc,
        shares=None if shares is None else _shares(shares),
        sites=None if sites is None else _numbers(sites, "--sites"),
        groups=_named(groups, "--groups", "scanner=60,40") if groups else None,
        failure_rate=failure_rate,
        auroc_sd=auroc_sd,
        set_coverage=set_coverage,
        internal_auroc=internal_auroc,
        internal_patients=internal_patients,
        readers=readers,
        reader_icc=reader_icc,
        bias=bias,
        bias_sd=bias_sd,
        quartiles=None if quartiles is None else _numbers(quartiles, "--quartiles"),
        power=power,
        seed=seed,
        cohorts=cohorts,
        out=out,
        **words,
    )
    print(f"{planned}\nPage: {out / PAGE}" if out else planned)
    raise typer.Exit(NO_SIZE if planned.patients is None else 0)


def _numbers(text: str, option: str) -> Any:
    """Return the numbers between commas as a list, or a lone one as itself."""
    try:
        numbers = [float(part) for part in text.split(",")]
    except ValueError:
        raise bad_input(f"numbers between commas in {option}", repr(text), "Write them as in 70,30.") from None
    if len(numbers) > 1:
        return numbers
    return int(numbers[0]) if numbers[0].is_integer() else numbers[0]


def _named(entries: list[str], option: str, example: str) -> dict[str, Any]:
    """Return the numbers of entries such as `name=1,2` under their names."""
    parts = [entry.rpartition("=") for entry in entries]
    named = {name.strip(): numbers for name, _, numbers in parts if name.strip()}
    if len(named) < len(entries):
        raise bad_input(f"a different name in each part of {option}", ", ".join(entries), f"Write it as in {example}.")
    return {name: _numbers(numbers, option) for name, numbers in named.items()}


def _shares(text: str) -> Any:
    return _named(text.split(","), "--shares", "other=70,tnbc=30") if "=" in text else _numbers(text, "--shares")
