"""The main job on real labels: four questions on TCGA-BRCA's bags in one study, with BH and A2 held out."""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from common import Study, against, arguments, call
from ruamel.yaml import YAML
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from tcga_folds import CLASSES, EXTERNAL, area, bags_of, baseline, means_of, shown, tcga_cases

import mastos
from mastos.pathology.subtype.bags.files import read_features


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--label", choices=CLASSES, action="append", help="By default, all four.")
    given = arguments(parser)
    study, cases = Study(given.work / "tcga", task="slide_subtype"), tcga_cases()
    cases.to_csv(study.data / "cases.csv", index=False)
    study.set({"external_sites": EXTERNAL, "label": None})
    endpoints = {name: {"task": study.task, "label": name, "classes": CLASSES[name]} for name in given.label or CLASSES}
    yaml = YAML(typ="safe", pure=True)
    yaml.dump(yaml.load(study.root / "params.yaml") | {"endpoints": endpoints}, study.root / "params.yaml")
    call(study.root, "mastos", "sync")
    print(f"dvc repro took {study.repro()[1] / 60:.1f} minutes. The index: {study.root / 'outputs' / 'index.html'}")
    held_out = cases[cases["site"].isin(EXTERNAL)]
    results = mastos.open_study(study.root)
    for name in endpoints:
        print_gain(results[name], cases.drop(held_out.index), held_out)
    met = [agrees(results[name], held_out[held_out[name].isin(CLASSES[name])]) for name in endpoints]
    spoilt = write_spoilt(held_out, given.work / "spoilt")
    return all(met + [own for name in endpoints for own in knows_its_limits(results[name], spoilt)])


def write_spoilt(held_out: pd.DataFrame, folder: Path) -> pd.DataFrame:
    """Write each held-out bag in every spoilt form, and return their rows."""
    folder.mkdir()
    random, rows = np.random.default_rng(0), []
    for file in held_out["file"]:
        bag = read_features(Path(file))
        forms = {"noise": random.normal(size=bag.shape), "zeros": 0 * bag}
        forms["noise of the bag's mean and SD"] = random.normal(bag.mean(), bag.std(), bag.shape)
        forms["permuted"] = bag[:, random.permutation(bag.shape[1])]
        for form, features in (
            forms | {f"times {factor}": factor * bag for factor in (0.1, 0.5, 0.8, 1.25, 2, 10)}
        ).items():
            np.save(path := folder / f"{len(rows)}.npy", features.astype(np.float32))
            rows.append({"case_id": path.stem, "file": path, "form": form})
    return pd.DataFrame(rows)


def knows_its_limits(endpoint: object, spoilt: pd.DataFrame) -> list[bool]:
    """Print what an endpoint withholds, and how its prediction sets hold at the held-out sites."""
    name, real = endpoint.name, endpoint.predictions.query("cohort == 'external'")
    answers, withheld = endpoint.model.predict(spoilt), (real["status"] == "withheld").mean()
    print(
        f"\n{name}: the least unfamiliarity of each spoilt form is",
        answers.groupby("form")["unfamiliarity"].min().to_dict(),
    )
    print(f"Flagged: {(real['flags'] != '').sum()} of {len(real)} real cases.")
    sets = pd.DataFrame(endpoint.evaluation.record["reported"]["sets"]).pivot(
        index="group", columns="check", values="estimate"
    )
    print(sets.round(3))
    further = endpoint.evaluation.record["reported"]["further"]
    print(
        "Covered by class:",
        {own["subject"]: round(own["estimate"], 3) for own in further if own["check"] == "set_coverage"},
    )
    caught, covered = (answers["status"] == "withheld").mean(), sets.loc["all", "set_coverage"]
    return [
        against(f"{name}: of {len(answers)} spoilt bags, withheld", caught, "all", caught == 1),
        against(f"{name}: of the real cases, withheld", withheld, "0.02 at most", withheld <= 0.02),
        against(f"{name}: coverage of the prediction sets", covered, "0.87", covered >= 0.87),
    ]


def print_gain(endpoint: object, development: pd.DataFrame, held_out: pd.DataFrame) -> None:
    """Print the held-out AUROC of a logistic regression on bag means, and the endpoint's paired difference from it."""
    known, held = (bags_of(rows, endpoint.name) for rows in (development, held_out))
    plain = area(held, baseline().fit(means_of(known), known.labels).predict_proba(means_of(held)))
    own = endpoint.predictions.set_index("case_id").loc[held.groups, [f"p_{name}" for name in CLASSES[endpoint.name]]]
    gain = (area(held, own.to_numpy(float)) - plain).interval()
    print(f"{endpoint.name}: the baseline has {plain.value:.3f} held out, and Mastos {shown(gain)}.")


def agrees(endpoint: object, held_out: pd.DataFrame) -> bool:
    """Print an endpoint's figures, and return whether scikit-learn and `predict` give the same."""
    classes, evaluation = CLASSES[endpoint.name], endpoint.evaluation
    reported, agree = evaluation.record["reported"], True
    print(f"\n{evaluation}")
    for cohort, own in endpoint.predictions.groupby("cohort"):
        plain = sum(roc_auc_score(own["label"] == name, own[f"p_{name}"]) for name in classes) / len(classes)
        agree &= abs(plain - (figure := reported[cohort][0])["estimate"]) < 1e-3
        print("{}: AUROC {estimate:.3f} ({low:.3f} to {high:.3f}), {patients} patients".format(cohort, **figure))
        likeliest = own.filter(regex="^p_").idxmax(axis=1).str.removeprefix("p_")
        for rule, calls in {"the bundle's rule": own["predicted"], "the most probable class": likeliest}.items():
            right = (calls == own["label"]).groupby(own["label"]).agg(["sum", "size"]).loc[classes]
            counts = ", ".join(f"{name} {hits} of {size}" for name, (hits, size) in right.iterrows())
            print(f"  By {rule}: balanced accuracy {balanced_accuracy_score(own['label'], calls):.3f}; {counts}")

    # The report's sensitivities against a count over what `predict` delivers.
    delivered = endpoint.model.predict(held_out)
    counted = (delivered["predicted"] == delivered["label"]).groupby(delivered["label"]).mean()
    for figure in reported["further"]:
        if figure["check"] == "sensitivity":
            agree &= abs(figure["estimate"] - counted[figure["subject"]]) < 1e-9
    print(f"The verdict is {evaluation.verdict}. scikit-learn and `predict` {'agree' if agree else 'DISAGREE'}.")
    return agree and (endpoint.name != "er" or evaluation.verdict == "pass")


if __name__ == "__main__":
    sys.exit(not main())
