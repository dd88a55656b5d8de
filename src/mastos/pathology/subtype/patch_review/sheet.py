"""The patch review's blinded sheet: writing it with its key, and reading it back."""

import secrets
import shutil
from itertools import chain, count, takewhile
from pathlib import Path

import pandas as pd
from openpyxl import Workbook
from openpyxl.drawing.image import Image
from openpyxl.styles import Alignment, Font
from openpyxl.worksheet.datavalidation import DataValidation

from mastos.cohort.tables import Table, read_stored, read_table, write_table
from mastos.core.errors import Problem, bad_input, raise_all, require_file
from mastos.core.files import atomic
from mastos.core.unversioned import private_folder
from mastos.pathology.subtype.pages import TOP_TILES_FILE
from mastos.pathology.subtype.patch_review.results import FEATURES, IN_TUMOUR, TUMOUR

FOR_REVIEWER, KEY, SHEET = "for_reviewer", "key.csv", "sheet.xlsx"
PER_CLASS, PER_PATIENT = 100, 3
_ANSWERS = dict.fromkeys(("yes", "y", "1", "true", "x", "present"), 1.0)
_ANSWERS |= dict.fromkeys(("no", "n", "0", "false", "absent"), 0.0)
_GRADES = {"high": 1.0, "low": 0.0, "intermediate": 0.0}
_PICTURE_PX = 256
_A_TILE = ["case_id", "image", "x", "y", "side", "attention", "subtype"]
_INSTRUCTIONS = (
    "Is the tile tumour? If yes, answer the next four columns. If no, answer the five after them. "
    "Low and intermediate nuclear grades count as no. Do not sort the rows: the pictures would stay behind."
)


def choose_tiles(top: pd.DataFrame, per_class: int, per_patient: int) -> pd.DataFrame:
    """Return the tiles to review: every patient's best before anyone's second, from one case a patient."""
    by = "labelled" if (top["label"] != "").all() else "predicted"
    top = top.assign(by=by, subtype=top["label" if by == "labelled" else "predicted"])
    top = top.assign(patient_id=top["patient_id"].mask(top["patient_id"] == "", top["case_id"]))
    top = top[top["case_id"] == top.groupby("patient_id")["case_id"].transform("min")]
    top = top.sample(frac=1, random_state=0)
    turn = top["attention"].astype(float).groupby(top["patient_id"]).rank(method="first", ascending=False)
    return top.loc[turn[turn <= per_patient].sort_values(kind="stable").index].groupby("subtype").head(per_class)


def _pictured(source: Path) -> pd.DataFrame:
    top = read_stored(source / TOP_TILES_FILE)
    if (top := top[top["picture"] != ""]).empty:
        remedy = (
            "They need the tiles' coordinates and the slides: beside a bag, name its slide in the `slide_file` column."
        )
        raise bad_input("pictures of top tiles", "none", remedy, source / TOP_TILES_FILE)
    return top


def rounds_in(reviews: Path) -> list[Path]:
    """Return the folders of the patch reviews that `mastos view` has drawn, the oldest first."""
    names = chain(["patches"], (f"patches-{number}" for number in count(2)))
    return list(takewhile(Path.exists, (reviews / name for name in names)))


def current_round(source: Path, reviews: Path) -> Path:
    """Return the patch review of the top tiles in `source`. It is drawn once, so that every reviewer rates the same."""

    def tiles(table: pd.DataFrame) -> set[tuple[str, ...]]:
        return set(table[_A_TILE].itertuples(index=False, name=None))

    wanted, earlier = tiles(choose_tiles(_pictured(source), PER_CLASS, PER_PATIENT)), rounds_in(reviews)
    for folder in earlier:
        if tiles(read_stored(folder / KEY)) == wanted:
            return folder
    folder = reviews / (f"patches-{len(earlier) + 1}" if earlier else "patches")
    export_review(source, folder, PER_CLASS, PER_PATIENT)
    return folder


def export_review(source: Path, out: Path, per_class: int, per_patient: int) -> pd.DataFrame:
    """Write a blinded sheet of the top tiles in `source` to `out`, and return its key."""
    if out.exists() and any(out.iterdir()):
        raise bad_input("a new folder", "one with files, perhaps a filled sheet", "Give another --out.", out)
    chosen = choose_tiles(_pictured(source), per_class, per_patient)
    # Random codes give the order too, and match no other export's key.
    codes = [f"T{number:08}" for number in secrets.SystemRandom().sample(range(10**8), len(chosen))]
    key = chosen.assign(tile=codes).sort_values("tile")
    with atomic(out.absolute()) as temporary:
        (folder := private_folder(temporary) / FOR_REVIEWER / "tiles").mkdir(parents=True)
        for tile in key.itertuples():
            shutil.copyfile(require_file(source / tile.picture, "Run `dvc pull`."), folder / f"{tile.tile}.jpg")
        _write_sheet(folder.parent / SHEET, key["tile"].tolist(), folder, (key["synthetic"] == "true").any())
        write_table(temporary / KEY, key.set_index("tile").drop(columns="picture").reset_index())
    return key


def _write_sheet(path: Path, codes: list[str], pictures: Path, synthetic: bool) -> None:
    book = Workbook()
    sheet = book.worksheets[0]
    sheet.append([f"SYNTHETIC. {_INSTRUCTIONS}" if synthetic else _INSTRUCTIONS])
    sheet.append(["tile", "picture", *(name.replace("_", " ") for name in FEATURES), "comment"])
    for cell in sheet[2]:
        cell.font, cell.alignment = Font(bold=True), Alignment(wrap_text=True)
        sheet.column_dimensions[cell.column_letter].width = 38 if cell.value == "picture" else 13
    for row, code in enumerate(codes, 3):
        sheet.cell(row, 1, code).hyperlink = f"{pictures.name}/{code}.jpg"
        picture = Image(pictures / f"{code}.jpg")
        picture.width = picture.height = _PICTURE_PX
        sheet.add_image(picture, f"B{row}")
        sheet.row_dimensions[row].height = 0.78 * _PICTURE_PX
    choice = DataValidation(type="list", formula1='"yes,no"', allow_blank=True)
    choice.add(f"C3:{sheet.cell(2, 2 + len(FEATURES)).column_letter}{2 + len(codes)}")
    sheet.add_data_validation(choice)
    sheet.freeze_panes = "C3"
    book.save(path)


def read_review(folder: Path, sheet: Path, blank_is_no: bool) -> pd.DataFrame:
    """Return the key, with each feature as 1, 0, or NaN where it was not rated or does not apply."""
    key = read_table(require_file(folder / KEY, "Give the --out of `mastos review export`."), ("tile", "subtype")).frame
    table = read_table(sheet, ("tile", *FEATURES))
    codes = table.frame["tile"].str.upper()
    problems = [
        *table.problems(codes[~codes.isin(key["tile"])], "tile", f"a code of {KEY}", "Use this export's own sheet."),
        *table.problems(codes[codes.duplicated(keep=False)], "tile", "one row a tile", "Keep one."),
    ]
    answers = pd.DataFrame({feature: _answers(table, feature, problems) for feature in FEATURES})
    raise_all(problems)
    if answers[TUMOUR].isna().all():
        raise bad_input("a filled sheet", "no answer for `tumour`", "Give the filled copy with --sheet.", table.path)

    def report(rows: pd.Series, column: str, expected: str, found: str, remedy: str) -> None:
        if rows.any():
            problems.append(Problem(expected, found, remedy, table.path, tuple(answers.index[rows]), column))

    skipped = answers[TUMOUR].isna() & answers.notna().any(axis=1)
    report(skipped, TUMOUR, "yes or no in a row with other answers", "an empty cell", "Fill it in.")
    for feature in FEATURES:
        applies = answers[TUMOUR].notna() if feature == TUMOUR else answers[TUMOUR] == int(feature in IN_TUMOUR)
        blank = applies & answers[feature].isna()
        answers[feature] = answers[feature].where(applies).mask(blank & blank_is_no, 0)
        if not (answers[feature] == 0).any() and answers[feature].any():
            unsure = answers[feature].isna() if feature == TUMOUR else blank & answers[feature].isna()
            option = "" if feature == TUMOUR else ", or give --blank-is-no"
            remedy = f"A blank may mean no, or not rated. Fill in the noes{option}."
            report(unsure, feature, "yes or no", "only yes and blanks", remedy)
    raise_all(problems)
    return key.join(answers.set_axis(codes), on="tile")


def _answers(table: Table, feature: str, problems: list[Problem]) -> pd.Series:
    # A dash or "none" could mean no. Only a blank and NA are taken as not rated.
    cells = table.frame[feature].str.casefold()
    values = cells.map(_ANSWERS | (_GRADES if feature == "high_grade_nuclei" else {})).astype(float)
    unread = table.frame[feature][values.isna() & ~cells.isin(["", "na", "n/a"])]
    problems += table.problems(unread, feature, "yes or no", "Correct it, or leave it empty if it cannot be judged.")
    return values
