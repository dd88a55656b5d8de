import openpyxl
import pandas as pd
import pytest

from mastos.cohort.tables import as_floats, read_stored, read_table, write_table
from mastos.runtime.errors import InputError
from mastos.validation.predictions import percentages

CLEAN = "patient_id,site,score\n007,NA,12.5\n1E5,Zürich,\n"


def read(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_table(tmp_path / "t.csv", ("patient_id", "site"))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace("12.5", "12,5"),
        CLEAN.replace(",", "\t"),
        "Cohort export, March\n\n" + CLEAN + ",,\n\n",
        " Patient ID , SITE ,Score\n007, NA ,12.5%\n\n1E5,Zürich,NA\n",
        '"","patient_id","site","score"\n"1","007","NA",12.5\n"2","1E5","Zürich",NA\n',
    ],
)
def test_files_as_people_save_them_read_like_the_clean_one(tmp_path, text):
    table, problems = read(tmp_path, text), []
    assert table.frame[["patient_id", "site"]].to_numpy().tolist() == [["007", "NA"], ["1E5", "Zürich"]]
    assert table.numbers("score", problems, percent=1).fillna(-1).tolist() == [12.5, -1]
    assert problems == []


def test_a_workbook_reads_as_it_is_shown(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("cases")
    sheet.append(["patient_id", "site", "er"])
    sheet.append([7, "A", 0.8])
    sheet["A2"].number_format, sheet["C2"].number_format = "000", "0%"
    book.save(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx", ("patient_id",)).frame.loc[2].tolist() == ["007", "A", "80%"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "an empty file"),
        ("patient_id,site\n", "rows under the header"),
        ("patient,site\n1,A\n", "a column `patient_id`, found only patient, site"),
        ("patient_id,site,Site\n1,A,B\n", "`site` twice"),
        ("patient_id,site\n1,A\n2,B,5\n", "row 3: expected 2 cells"),
        ('patient_id,site\n1,"A\n2,B\n', "row 2: expected well-formed CSV"),
        (CLEAN.encode("cp1252"), "row 3: expected UTF-8"),
    ],
)
def test_broken_tables_name_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_unreadable_and_ambiguous_numbers_name_their_rows(tmp_path):
    problems = []
    read(tmp_path, 'patient_id,site,x\n1,A,"1,234"\n\n2,A,inf\n3,A,4\n').numbers("x", problems)
    assert [(problem.rows, problem.found) for problem in problems] == [((2,), "'1,234'"), ((4,), "'inf'")]


def test_formulas_stay_text_in_a_spreadsheet_and_come_back_whole(tmp_path):
    names = ["=1+1", "@SUM(A1)", "-2+3", "'=x", "-5", "plain"]
    write_table(tmp_path / "t.csv", pd.DataFrame({"patient_id": names, "x": -0.1 - 0.2}))
    assert [line.split(",")[0] for line in (tmp_path / "t.csv").read_text().split()][1:4] == [
        "'=1+1",
        "'@SUM(A1)",
        "'-2+3",
    ]
    assert read_table(tmp_path / "t.csv", ("patient_id",)).frame["patient_id"].tolist() == names
    stored = read_stored(tmp_path / "t.csv")
    assert stored["patient_id"].tolist() == names
    assert as_floats(stored[["x"]])["x"][0] == -0.1 - 0.2


def test_an_id_is_one_however_its_accents_are_coded_and_a_path_stays_as_written(tmp_path):
    (tmp_path / "a.csv").write_text("patient_id,file\nM\u00fcller,a\nMu\u0308ller\u200b,u\u0308\n", encoding="utf-8")
    frame = read_table(tmp_path / "a.csv", ("patient_id",)).frame
    assert (frame["patient_id"].nunique(), frame["file"].iloc[1]) == (1, "u\u0308")


def test_one_sites_fractions_among_anothers_percentages_are_named(tmp_path):
    rows = [f"A,{10 * n}\nB,0.{n}" for n in range(10)]
    (tmp_path / "a.csv").write_text("\n".join(["site,score", *rows]))
    percentages(read_table(tmp_path / "a.csv", ("score",)), ["score"], problems := [])
    assert ["at 'B', like fractions" in str(problem) for problem in problems] == [True]
