"""The methods in words, from the model's card, the verdict's policy and the predictions."""

import json
import re
from dataclasses import dataclass
from importlib import metadata

import pandas as pd

from mastos.cohort.cases import UNSTATED_RULE
from mastos.report import sites, wording
from mastos.report.paper.exhibits import Table
from mastos.report.paper.facts import Facts
from mastos.report.text import escaped
from mastos.report.wording import counted
from mastos.validation.policy import PAIRS
from mastos.validation.predictions import Predictions

AUTHORS = "[Authors:"
"""How a gap opens that only the authors can fill."""


def _to_write(what: str) -> str:
    return f"{AUTHORS} {what}]"


def sentences(*said: str) -> str:
    """Return the sentences that are not empty, as one paragraph."""
    return " ".join(filter(None, said))


def _size(rows: Predictions) -> str:
    places = rows.groups("site")
    return f"{counted(len(rows), 'case')} of {counted(rows.patients, 'patient')} at {counted(len(places), 'site')}"


@dataclass(frozen=True)
class Account:
    """The sentences on each topic, which the methods and the checklist share."""

    facts: Facts

    @property
    def sizes(self) -> str:
        """How large the two cohorts are."""
        table = self.facts.table
        return (
            f"The development cohort had {_size(table.internal)}. The held-out cohort had {_size(table.external)} "
            f"({wording.listed(table.external.groups('site'))})."
        )

    @property
    def split(self) -> str:
        """How patients were held out, and whether they were kept from training."""
        verdict, date = self.facts.verdict, self.facts.card.params["split"]["hold_out_from"]
        how = f"Patients who were first seen from {date} on were held out." if date else "Whole sites were held out."
        leakage = next(result for result in verdict.checks if result.check == "leakage")
        apart = "No held-out patient's ID or file was among those of development."
        if leakage.status != "pass" or leakage.note:
            apart = f"The check for leakage gave: {leakage.status.replace('_', ' ')}. {leakage.note}"
        return sentences(how, wording.LOCAL if verdict.evidence == "local" else "", apart)

    @property
    def folds(self) -> str:
        """How the development cohort was divided."""
        count = self.facts.table.internal.frame["fold"].nunique()
        whole = self.facts.card.params["split"]["keep_whole"]
        return (
            f"The development cohort was divided into {count} folds, each {whole} lying in one, and every development "
            "case was predicted out-of-fold."
        )

    @property
    def outcome(self) -> str:
        """What the model's answers were held against."""
        facts, question = self.facts, self.facts.card.question
        rules = ", ".join(rule for rule in question.rules if rule != UNSTATED_RULE)
        if facts.card.classes:
            said = f'The outcome was the case table\'s column "{question.label}": {", ".join(facts.card.classes)}.'
            said += f' The table states its rule as "{rules}".' if rules else ""
        else:
            readers = int(pd.notna(facts.table.external.truth).any(axis=0).sum())
            said = (
                f"The reference was a reader's score in percent. The held-out cases had {counted(readers, 'reader')}."
            )
        return sentences(said, facts.methods.reference)

    @property
    def predictors(self) -> str:
        """What the model was given."""
        card, joined = self.facts.card, ""
        if card.covariates:
            joined = (
                "A ridge logistic regression joined the image model's out-of-fold log probabilities with the "
                f"covariates {', '.join(own.name for own in card.covariates)}. A number was standardised and had a "
                "linear effect, and each common category had an effect of its own."
            )
        return sentences(self.facts.methods.predictors, joined)

    @property
    def model(self) -> str:
        """What the model is, and how it was trained."""
        return sentences(f"The model: {self.facts.card.description}.", self.facts.methods.training, self.folds)

    @property
    def output(self) -> str:
        """What the model says of a case, and how sure it is."""
        card, known = self.facts.card, self.facts.card.uncertainty
        if not card.classes:
            said = "The model gives a score in percent."
            if known and known.margin is not None:
                said += (
                    " A conformal range of error around it was set to hold the readers' mean for "
                    f"{100 * known.coverage:g}% of the development cases, out-of-fold."
                )
            return said
        said = f"The model gives a probability for each class, and a call. {card.decision.describe()}"
        if known and known.thresholds:
            said += (
                " Conformal prediction sets were set to hold the true class for "
                f"{100 * known.coverage:g}% of each class's development cases, out-of-fold."
            )
        return said

    @property
    def unfamiliar(self) -> str:
        """What the model does with input that is unlike its training cases."""
        card = self.facts.card
        if not (limits := card.params.get("unfamiliar")) or "known_input.json" not in card.files:
            return ""
        said = (
            "Each case's distance from the training cases is scaled so that one of those in a hundred exceeds 1. "
            f"A case is flagged from a distance of {limits['flag_from']:g}"
        )
        return (
            f"{said}, and gets no answer from {limits['withhold_from']:g}." if limits["withhold_from"] else f"{said}."
        )

    @property
    def missing(self) -> str:
        """Who has no answer or no truth, and how that was handled."""
        facts, held_out = self.facts, self.facts.table.external
        said = f"Of the case table's {counted(facts.rows, 'row')}, {len(facts.excluded):,} were left out beforehand. "
        said += (
            f"Cases without an answer were left out of the figures: {facts.table.internal.failed.sum():,} in "
            f"development, and {held_out.failed.sum():,} held out, which count against coverage."
        )
        if unrated := len(held_out.scored) - len(held_out.scored.rated):
            said += f" The figures also leave out {counted(unrated, 'held-out case')} without a reader's score."
        return said

    @property
    def measures(self) -> str:
        """What was measured, and how its interval was made."""
        if not self.facts.card.classes:
            return (
                "Agreement with the readers was measured by ICC(2,1), the Bland-Altman bias and limits of agreement, "
                "weighted kappa, and the share of cases on the same side of each cut-off. All intervals are 95% "
                "intervals with the patient as the unit. The ICC's is the wider, at each end, of a jackknife on "
                "Fisher's scale and the normal-theory interval."
            )
        macro = ", as the mean of each class against the rest" if len(self.facts.card.classes) > 2 else ""
        return (
            f"Discrimination was measured by the AUROC{macro}. The calls were measured by balanced accuracy, "
            "sensitivity, specificity and predictive values, calibration by its slope, calibration-in-the-large and "
            "the Brier score, and utility by decision curves. All intervals are 95% intervals with the patient as the "
            "unit. The AUROC's is the wider, at each end, of a jackknife on the logit scale and Newcombe's score "
            "interval."
        )

    @property
    def heterogeneity(self) -> str:
        """How the sites were compared."""
        described = self.facts.described
        said = f"The {sites.measure_of(described['external'][0])} was also measured at each site."
        if described["across_sites"]:
            scale = "the logit scale" if self.facts.card.classes else "Fisher's scale"
            said += (
                f" The held-out sites were pooled by random effects on {scale}, with Paule and Mandel's τ² and Hartung "
                "and Knapp's interval. Their heterogeneity is given as I². A 95% prediction interval says what to "
                "expect at a further site."
            )
        return said

    @property
    def policy(self) -> str:
        """What the model had to reach."""
        verdict = self.facts.verdict
        first, policy = verdict.checks[0], verdict.policy
        stated, optional = policy.checks[0], sum(not check.required for check in policy.checks)
        figure = wording.name(first)
        # One line of the policy may give a result for each class or reader.
        if first.subject and stated.class_ in (None, "each", PAIRS):
            figure = f"{first.title} for each {'pair of classes' if stated.class_ == PAIRS else 'class'}"
        if not self.facts.card.classes:
            figure = first.title + " against " + ("each reader" if stated.against == "each" else "the readers' mean")
        where = f", by {first.by}" if first.by else ""
        said = (
            f"The model was judged by a policy of {counted(len(policy.checks), 'check')}. A check passes if its whole "
            f"interval clears its bar, and fails if the whole interval misses it. The first was {figure}{where}, "
            f"{wording.bar(first)}."
        )
        if optional:
            said += f" Of the checks, {optional} could fail the model, but did not have to pass."
        return (
            f"{said} The policy also asked for {policy.min_patients} patients, and for an answer in "
            f"{100 * policy.min_coverage:g}% of cases."
        )

    @property
    def looks(self) -> str:
        """How often the held-out results were seen."""
        said = f"The study's ledger records {counted(self.facts.looks, 'look')} at held-out results for this question."
        return sentences(said, *self.facts.reuse)

    @property
    def software(self) -> str:
        """What made the model, and what made this report."""
        origin = self.facts.card.provenance
        libraries = ", ".join(f"{name} {version}" for name, version in origin.versions.items() if name != "mastos")
        said = f"The model has the ID {self.facts.bundle.id}. It was made with Mastos {origin.versions['mastos']}"
        said += f" ({libraries})" if libraries else ""
        said += f" and the seed {self.facts.card.params['seed']}."
        made = {name: own for name, own in origin.feature_versions.items() if own != ["unrecorded"]}
        if made:
            versions = ", ".join(f"{name} {' and '.join(own)}" for name, own in made.items())
            said += f" Its features were made with {versions}."
        return f"{said} The statistics are those of Mastos {metadata.version('mastos')}."

    def paragraphs(self) -> dict[str, str]:
        """Return the methods by their headings, with a mark at each gap that the authors must fill."""
        facts, told = self.facts, self.facts.methods
        return {
            "Cohort": sentences(
                wording.SYNTHETIC if facts.synthetic else "",
                f"The question: {facts.card.question.title}.",
                _to_write("give the source of the data, its dates, and who was eligible."),
                self.sizes,
                self.split,
                self.missing,
                self.outcome,
                _to_write("say how, when and by whom that was determined."),
            ),
            "Model": sentences(
                told.preparation or _to_write("say how the model's input was prepared and checked."),
                self.predictors,
                "" if told.predictors else _to_write("say what the model was given of each case."),
                self.model,
                "" if told.training else _to_write("say how the model was fitted and tuned."),
                told.imbalance,
                _to_write("if any part was pretrained, say on what, and whether that included these patients."),
                self.output,
                self.unfamiliar,
            ),
            "Statistics": sentences(self.measures, self.heterogeneity, self.policy, self.looks),
            "Software": self.software,
        }

    def markdown(self) -> str:
        """Return the methods as Markdown, for the authors to edit."""
        parts = [f"# Methods of {escaped(self.facts.name)}", *(f"> {escaped(own)}" for own in self.facts.notices)]
        for heading, text in self.paragraphs().items():
            parts += [f"## {heading}", _as_markdown(text)]
        return "\n\n".join(parts) + "\n"


def _as_markdown(text: str) -> str:
    """Escape users' text, but leave the brackets of the authors' gaps readable."""
    return re.sub(r"&#91;(Authors: [^&]*)&#93;", r"**[\1]**", escaped(text))


def parameters(facts: Facts) -> Table:
    """Return the settings that the model was trained with, as its card holds them."""
    used = {name: value for name, value in facts.card.params.items() if name not in facts.methods.unused}
    flat = pd.json_normalize(used).astype(object).to_dict("records")[0]
    rows = [
        [name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)]
        for name, value in flat.items()
    ]
    note = (
        "A null turns a setting off, or leaves its value to the task. "
        "A setting of a step that this model lacks had no effect."
    )
    values = pd.DataFrame(rows, columns=["parameter", "value"])
    return Table("parameters", "The settings that ran.", values, ["Parameter", "Value"], rows, note)
