"""How long a case takes a pathologist alone, with the model, and the model alone."""

import pandas as pd

from mastos.view.journal import Journal
from mastos.view.signatures import sign_offs, stream_of


def signed_table(journal: Journal) -> pd.DataFrame:
    """One row for each case's last sign-off, aided and by each unaided reviewer."""
    rows = [
        {"case_id": sign.facts["case_id"], "reviewer": sign.by.name, "mode": "assisted" if sign.by.aided else "unaided"}
        | {
            "signed": sign.time,
            "seconds": sign.facts["seconds"] or None,
            "model_seconds": sign.facts.get("model_seconds"),
        }
        | {f"score_{when}": sign.facts.get(when, {}).get("score") for when in ("before", "after")}
        | {"comment": sign.facts["comment"]}
        for sign in {(sign.subject, stream_of(sign)): sign for sign in sign_offs(journal)[0]}.values()
    ]
    return pd.DataFrame(rows)


def time_summary(signed: pd.DataFrame) -> list[list[str]]:
    """Way, cases, and median minutes a case with its quartiles: of all cases, then of those done both ways."""
    seconds = signed.astype({"seconds": float}).pivot_table("seconds", "case_id", "mode", "mean")
    seconds = seconds.reindex(index=signed["case_id"].unique(), columns=["unaided", "assisted"])
    seconds["model alone"] = signed["model_seconds"].astype(float).groupby(signed["case_id"]).max()

    def said(values: pd.Series) -> list[str]:
        minutes = values.dropna() / 60
        return [
            str(len(minutes)),
            "{:.2f} ({:.2f} to {:.2f})".format(*minutes.quantile([0.5, 0.25, 0.75])) if len(minutes) else "–",
        ]

    paired = seconds.dropna(subset=["unaided", "assisted"])
    return [[way, *said(seconds[way]), *said(paired[way])] for way in seconds]
