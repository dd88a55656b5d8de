"""What commands write for a user stays out of git, and is not replaced unasked. All of it is synthetic."""

import base64
import html
import io
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from mastos.core.authorship import RECEIPTS
from mastos.mammography.images.mammogram import BURNED_IN
from mastos.pathology.ki67 import counts
from mastos.study.run_record import drop_stale
from tests.support.images import dicom, mass, save, save_dicom
from tests.support.nuclei import planted
from tests.support.slides import on_glass, tissue, write_svs
from tests.support.viewer import Tab

STORED = Path(__file__).parents[1] / "stored" / "v1"


def git(*arguments):
    return subprocess.run(["git", *arguments], capture_output=True, text=True, check=True).stdout


@pytest.fixture
def given(tmp_path, monkeypatch):
    """The inputs' folder. The working folder is beside it."""
    (folder := tmp_path / "given").mkdir()
    for seed, name in enumerate("abc"):
        write_svs(folder / f"SECRET-{name}.svs", planted(80, 80, seed=seed)[0])
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return folder


@pytest.fixture
def count(given, mastos):
    def run(names, *options, out="results"):
        slides = [given / f"SECRET-{name}.svs" for name in names]
        return mastos("predict", "ki67", *slides, "--model", "deconvolution", "--out", out, *options)

    return run


@pytest.mark.parametrize("repository", ["before", "after"])
@pytest.mark.parametrize("out", [".", "new/results [1]"])
def test_git_add_all_takes_nothing_about_patients(given, count, mastos, small_encoder, repository, out):
    Path("notes.txt").write_text("the user's own")
    if repository == "before":
        git("init")
    (given / "receptors.csv").write_text("patient_id,er,pr,her2\nSECRET,0,0,0\n")
    (given / "coco.json").write_text('{"images": [{"id": 1, "file_name": "SECRET.dcm"}], "annotations": []}')
    image, mask = mass()
    scan = save_dicom(given / "scan.dcm", dicom(4095 * image))
    slide = write_svs(given / "SECRET.svs", on_glass(512, 512, (0, 0, tissue(512, 512))))
    assert count("a", out=out).code == 0
    Tab(Path(out)).sign()
    for command in [
        ["labels", given / "receptors.csv", "--rule", "receptors-only", "--out", f"{out}/labels [*].csv"],
        ["radiomics", scan, "--mask", save(given / "mask.png", mask), "--out", "features.csv"],
        ["import", "coco", given / "coco.json", "--out", "data/cases.csv"],
        ["encode", slide, "--encoder", small_encoder, "--out", out],
        ["corrections", "export", out, "--out", "."],
    ]:
        assert mastos(*command).code == 0
    git("init")
    git("add", "--all")
    assert {Path(name).name for name in git("ls-files", "-z").split("\0")} <= {"notes.txt", ".gitignore", ""}
    assert "notes.txt" in git("ls-files")
    assert "SECRET" not in git("diff", "--cached")


def test_results_among_a_users_own_files_stay_ignored_when_their_folder_is_renamed(count):
    git("init")
    Path("results").mkdir()
    Path("results/notes.txt").write_text("the user's own")
    assert count("a").code == 0
    Path("results").rename("kept")
    git("add", "--all")
    assert git("ls-files").split() == ["kept/.gitignore", "kept/notes.txt"]


def test_an_output_that_git_already_tracks_is_refused(count):
    git("init")
    assert count("a").code == 0
    git("add", "--force", "results/predictions.csv")
    assert "git rm -r --cached" in count("a").err


def cases(folder="results"):
    return pd.read_csv(Path(folder) / "predictions.csv")["case_id"].str.removeprefix("SECRET-").tolist()


def pictured():
    return sorted(path.name[7] for path in Path("results/overlays").glob("SECRET-*.overlay.jpg"))


def test_a_second_job_replaces_the_first_only_when_asked_and_leaves_nothing_stale(count):
    assert count("ab").code == 0
    Path("results/overlays/corrected-20240201.geojson").write_text("corrected in QuPath")
    for names, options, said in [("bc", [], "such as 'SECRET-a'"), ("ab", ["--mpp", 0.51], "given otherwise")]:
        refused = count(names, *options)
        assert (refused.code, said in refused.err, cases(), pictured()) == (2, True, ["a", "b"], ["a", "b"])
    assert (count("bc", "--overwrite").code, cases(), pictured()) == (0, ["b", "c"], ["b", "c"])
    assert not list(Path("results").rglob("SECRET-a*"))
    assert Path("results/overlays/corrected-20240201.geojson").exists()


def test_only_what_mastos_wrote_is_deleted_also_after_a_killed_run(count, monkeypatch):
    overlays, names = Path("results/overlays"), ["notes-deadbeef.txt", "SECRET-a-0123456789.geojson", "0" * 24 + ".png"]

    def killed(path, _):
        """The slide's pictures are written, and it is not yet marked as done. Meanwhile a user saves some files."""
        for name in (*names, f"{path.stem}.corrected.geojson", "lesions.csv"):
            (overlays / name).write_text("the user's own")
        path.with_suffix(".geojson").write_text("the user's own")
        raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr("mastos.study.store.write_json", killed)
        assert (count("a").code, pictured()) == (3, ["a"])
    assert (count("b").code, pictured()) == (0, ["b"])
    drop_stale(overlays, [])
    assert [path.read_text() for path in overlays.glob("[!.]*")] == ["the user's own"] * 6


def test_files_from_before_receipts_were_kept_are_left_alone(count):
    count("a")
    shutil.rmtree(Path("results/overlays") / RECEIPTS)
    assert (count("b", "--overwrite").code, cases(), pictured()) == (0, ["b"], ["a", "b"])


def test_edited_or_foreign_predictions_are_kept(count):
    count("a")
    with Path("results/predictions.csv").open("a") as stream:
        stream.write("corrected\n")
    assert "may have been edited" in count("a").err
    Path("predictions.csv").write_text("another tool's")
    assert "predictions.csv from elsewhere" in count("a", out=".").err


def test_a_job_is_resumed_repeated_and_extended_without_counting_a_slide_twice(count, monkeypatch):
    counted, count_slide = [], counts.count_slide

    def stopping(slide, *others, **options):
        counted.append(slide.path.stem[-1])
        if len(counted) == 2:
            raise MemoryError
        return count_slide(slide, *others, **options)

    monkeypatch.setattr(counts, "count_slide", stopping)
    assert [count(names).code for names in ("ab", "ab", "ab", "abc")] == [3, 0, 0, 0]
    assert (len(counted), counted[-1], cases()) == (4, "c", ["a", "b", "c"])


@pytest.fixture
def predict_mammogram(given, mastos):
    def run(task, *options, **tags):
        scan = save_dicom(given / "scan.dcm", dicom(4095 * mass()[0], SOPInstanceUID="1.2", **tags))
        model = STORED / task.replace("mammo_subtype", "") / "model"
        return mastos("predict", task, scan, "--box", "75,65,90,70", "--model", model, "--out", "results", *options)

    return run


def test_another_model_or_task_needs_the_users_word(count, predict_mammogram):
    count("a")
    assert "another model" in predict_mammogram("mammo_grade").err
    assert predict_mammogram("mammo_grade", "--overwrite").code == predict_mammogram("mammo_grade").code == 0
    assert predict_mammogram("mammo_subtype", "--overwrite").code == 0
    left = sorted("".join(path.suffixes) for path in Path("results/overlays").glob("[!.]*"))
    assert left == [".csv", ".html", ".json", ".mask.png", ".png"]


@pytest.mark.parametrize("burned_in", ["YES", "NO"])
def test_an_image_with_burned_in_text_is_flagged_and_in_no_picture(predict_mammogram, burned_in):
    done = predict_mammogram("mammo_grade", BurnedInAnnotation=burned_in)
    assert (done.code, BURNED_IN in done.out) == (0, burned_in == "YES")
    assert len(list(Path("results/overlays").glob("*.safetensors"))) == (burned_in == "NO")
    tab = Tab(Path("results"))
    tab.send("accept")
    tab.sign()
    printed = re.findall('base64,([^"]+)', next(Path("results/reviews/reports").iterdir()).read_text())
    (overlay,) = Path("results/overlays").glob("scan-????????.png")
    for picture in (
        overlay,
        *Path("results/overlays").glob("*.jpg"),
        *(io.BytesIO(base64.b64decode(html.unescape(own))) for own in printed),
    ):
        lit = np.asarray(Image.open(picture).convert("L"))[:, :384] > 30
        assert (lit.mean() < 0.08) == (burned_in == "YES"), picture
