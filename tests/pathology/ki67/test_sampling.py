"""Ki67 from a sample of a synthetic slide's windows, and a full count that goes on from it."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import shapely
from PIL import Image
from scipy import ndimage

from mastos import InputError, load_model, patients
from mastos.pathology.ki67.counted import read_counted
from mastos.pathology.ki67.deconvolution import Deconvolution
from mastos.pathology.ki67.model import write_baseline
from mastos.pathology.ki67.nuclei import counting
from mastos.pathology.ki67.nuclei.cells import Cells
from mastos.pathology.ki67.nuclei.sample import Sample
from mastos.pathology.ki67.review.qupath import _taken_out
from mastos.pathology.ki67.settings import Params
from mastos.pathology.slides.opening import open_slide
from mastos.pathology.slides.outlines.qupath import read_geojson
from mastos.pathology.slides.pictures import _FOOT_PX
from mastos.study.store import CaseStore
from mastos.study.task import find_task
from tests.support.nuclei import planted
from tests.support.slides import on_glass, outline, write_geojson, write_svs
from tests.support.viewer import Tab, ring, text_of

# Windows of 128 µm own 64 µm each, and about 24 of these nuclei.
PIXELS, CENTRES, POSITIVE = planted(830, 830, share=lambda x: np.where(x < 400, 0.45, 0.85))
SLIDE = on_glass(2560, 2560, (400, 400, PIXELS))
MARGIN = 5


def scorer(folder, **windows):
    params = Params(model="deconvolution", windows={"size_um": 128, "overlap_um": 48} | windows)
    write_baseline(folder, params, find_task("ki67").question(params, ()))
    return load_model(folder)


@pytest.fixture(scope="module")
def counted(tmp_path_factory):
    """A slide, a model, and the folders of a sample and of a full count."""
    folder = tmp_path_factory.mktemp("sampled")
    slide, model = write_svs(folder / "a.svs", SLIDE), scorer(folder / "model")
    (sampled,) = model.predict(slide, out=folder / "sample", sampling_margin=MARGIN).itertuples()
    (full,) = model.predict(slide, out=folder / "full").itertuples()
    return folder, model, sampled, full


@pytest.fixture
def reads(monkeypatch):
    """One entry for each window that is counted. After `reads.most` of them, the count is killed."""

    class Reads(list):
        most = np.inf

    def watched(self, pixels, glass):
        if len(seen) >= seen.most:
            raise KeyboardInterrupt
        seen.append(pixels.shape)
        return count(self, pixels, glass)

    seen, count = Reads(), Deconvolution.__call__
    monkeypatch.setattr(Deconvolution, "__call__", watched)
    return seen


def stored(results):
    (path,) = (results / "overlays").glob("*.cells.safetensors")
    return read_counted(path.parent, path.name.partition(".")[0])


def test_a_sample_says_so_lies_within_its_error_and_claims_no_hot_spot(counted):
    folder, _, sampled, full = counted
    assert full.score == pytest.approx(100 * POSITIVE.mean(), abs=0.1)
    assert np.isnan([full.sampled_share, full.sampling_error]).all()
    assert abs(sampled.score - full.score) <= sampled.sampling_error <= MARGIN
    assert sampled.positive_cells / full.positive_cells == pytest.approx(sampled.sampled_share, rel=0.25)
    assert (sampled.sampled_share < 0.5, sampled.flags, sampled.piece_scores) == (True, "", "")
    assert np.isnan([sampled.hot_spot_score, sampled.heterogeneity]).all()
    assert "from a sample of" in (folder / "sample" / "overlays" / "index.html").read_text()
    (path,) = (folder / "sample" / "overlays").glob("*.geojson")
    classes = {own["properties"]["classification"]["name"] for own in json.loads(path.read_text())["features"]}
    assert classes == {"Positive", "Negative", "Sample"}
    # The outline of the sample is no region, and no area that someone has checked.
    assert {shape.name for shape in read_geojson(path).shapes} == {"Positive", "Negative"}


def test_a_samples_map_colours_its_windows_alone(counted):
    (path,) = (counted[0] / "sample" / "overlays").glob("*.heterogeneity.jpg")
    picture, area = np.asarray(Image.open(path), int), stored(counted[0] / "sample").sample.area
    # The legend lies below the square slide, whose own pixels are never green.
    y, x = np.nonzero((picture[..., 1] - picture[..., 0])[: (side := len(picture) - _FOOT_PX)] > 30)
    xy = np.column_stack([x, y]) * 2560 / side
    assert len(xy) > 10_000
    assert shapely.intersects_xy(area.buffer(16), xy).mean() > 0.99


def test_a_samples_cells_are_the_full_counts_within_its_windows(counted):
    sampled, full = (stored(counted[0] / name) for name in ("sample", "full"))
    inside = full.cells[shapely.intersects_xy(sampled.sample.area, full.cells.xy)]
    assert sorted(sampled.cells.xy.round().tolist()) == sorted(inside.xy.round().tolist())


def test_a_full_count_goes_on_from_a_sample_and_after_a_kill_and_is_not_given_up(counted, reads, tmp_path):
    folder, model, _, full = counted
    out, sample = shutil.copytree(folder / "sample", tmp_path / "out"), stored(folder / "sample").sample
    reads.most = 50
    with pytest.raises(KeyboardInterrupt):
        model.predict(folder / "a.svs", out=out)
    reads.most = np.inf
    assert model.predict(folder / "a.svs", out=out)["hot_spot_score"].tolist() == [full.hot_spot_score]
    # The kill loses the windows since the last of the journal's files.
    assert 0 <= len(reads) - (sample.windows - len(sample.numbers)) < 16
    resumed, fresh = (list((place / "overlays").glob("*.safetensors")) for place in (out, folder / "full"))
    assert [own.read_bytes() for own in resumed] == [own.read_bytes() for own in fresh] != []
    reads.clear()
    assert model.predict(folder / "a.svs", out=out, sampling_margin=MARGIN)["sampled_share"].isna().all()
    assert not reads


def test_a_bundles_margin_is_the_default_and_a_studys_store_follows_it(counted, tmp_path):
    folder, plain, sampled, full = counted
    model = scorer(tmp_path / "model", sampling_margin=MARGIN)
    rows = model.rows_of([folder / "a.svs"])
    for own, expected in ((model, sampled), (plain, full), (model, sampled)):
        inputs = CaseStore(tmp_path / "store", own.model.extractor).fill(rows)
        assert own.model.predict(inputs).values["score"].tolist() == [expected.score]
    out = shutil.copytree(folder / "sample" / "overlays", tmp_path / "out" / "overlays").parent
    assert model.predict(folder / "a.svs", out=out, overwrite=True, sampling_margin=0)["score"][0] == full.score


def test_slides_that_are_pooled_or_annotated_are_counted_in_full_in_every_case_that_lists_them(counted):
    rows = pd.DataFrame({"case_id": [*"aabcd"], "annotations": ["", "", "b.geojson", "", ""], "file": [*"vwxyv"]})
    counter = counted[1].model.with_options({"sampling_margin": 1}).extractor
    marked = counter.among_others(rows.assign(file_sha256=rows["file"]))
    assert list(map(counter._margin, marked.to_dict("records"))) == [None, None, None, 1, None]


def test_each_file_has_a_sample_of_its_own(counted, tmp_path):
    # Bytes after its end change the file's hash, and none of its pixels.
    (slide := tmp_path / "a.svs").write_bytes((counted[0] / "a.svs").read_bytes() + b"\0")
    counted[1].predict(slide, out=tmp_path / "out", sampling_margin=MARGIN)
    first, second = (set(stored(own).sample.numbers[:30]) for own in (counted[0] / "sample", tmp_path / "out"))
    assert first != second


def test_a_sample_is_no_ground_to_refuse_a_slide(counted, monkeypatch):
    monkeypatch.setattr(counting._Grid, "is_too_damaged", lambda _, count: count.sample is not None)
    (row,) = counted[1].predict(counted[0] / "a.svs", sampling_margin=MARGIN).itertuples()
    assert (row.status, row.positive_cells) == ("ok", counted[3].positive_cells)


def test_a_sample_that_shows_a_control_gives_way_to_the_full_count(counted, tmp_path):
    tumour, control = planted(700, 700, share=0.9)[0], planted(250, 700, share=0.02)[0]
    slide = write_svs(tmp_path / "a.svs", on_glass(1600, 4400, (100, 100, tumour), (3800, 100, control)))
    (row,) = counted[1].predict(slide, sampling_margin=MARGIN).itertuples()
    cells = sum(int(piece.split()[2]) for piece in row.piece_scores.split("; "))
    assert (row.status, cells) == ("withheld", len(planted(700, 700)[1]) + len(planted(250, 700)[1]))


def test_blur_that_a_sample_meets_stands_for_the_whole_slides(counted, tmp_path):
    pixels = SLIDE.copy()
    pixels[400:900] = ndimage.gaussian_filter(pixels[400:900], (4, 4, 0))
    slide, shares = write_svs(tmp_path / "a.svs", pixels), []
    for margin in (3, 0):
        (row,) = counted[1].predict(slide, out=tmp_path / "out", sampling_margin=margin).itertuples()
        shares.append((stored(tmp_path / "out").facts["left_out"]["blur"], row.sampled_share))
    assert shares[0][1] < 0.6
    assert shares[0][0] == pytest.approx(shares[1][0], abs=0.08)
    assert shares[1][0] == pytest.approx(0.3, abs=0.08)


def test_a_sample_that_would_be_withheld_for_its_few_cells_gives_way_to_the_full_count(counted, tmp_path, monkeypatch):
    pixels = SLIDE.copy()
    pixels[400:1300] = ndimage.gaussian_filter(pixels[400:1300], (4, 4, 0))
    monkeypatch.setattr(Sample, "suffices", lambda *_: True)
    (row,) = counted[1].predict(write_svs(tmp_path / "a.svs", pixels), sampling_margin=MARGIN).itertuples()
    assert (row.status, np.isnan(row.sampled_share)) == ("ok", True)


def test_a_margin_is_refused_where_it_would_mean_nothing(counted, mastos, tmp_path):
    folder, model, *_ = counted
    for margin in (-1, 6, float("nan"), "one"):
        with pytest.raises(InputError, match="sampling-margin"):
            model.predict(folder / "a.svs", sampling_margin=margin)
    with pytest.raises(ValueError, match="global score alone"):
        Params(windows={"sampling_margin": 1}, score={"readers_scored": "hot_spot"})
    out = shutil.copytree(folder / "sample", tmp_path / "out")
    done = mastos(
        "predict", "ki67", folder / "a.svs", "--model", folder / "model", "--out", out, "--sampling-margin", 5
    )
    assert (done.code, "Cases scored from a sample, and so without a hot spot: 1" in done.out) == (0, True)


def test_a_review_keeps_to_the_sample_and_says_when_that_no_longer_suffices(counted, tmp_path):
    folder, model, sampled, _ = counted
    tab, sample = Tab(out := shutil.copytree(folder / "sample", tmp_path / "out")), stored(folder / "sample").sample
    assert "sampled" in tab.account["qualifier"]
    assert f"within {sampled.sampling_error:.2f} points" in " ".join(tab.account["warnings"])
    x, y = (shapely.box(500, 500, 1900, 1900) - sample.area.buffer(20)).representative_point().coords[0]
    for kind, facts in (("add", {"x": x, "y": y, "positive": True}), ("include", {"ring": ring(x, y, x + 9, y + 9)})):
        assert "would bias a random sample" in tab.send(kind, **facts).text
    tab.do("include", ring=ring(0, 0, 2560, 2560))
    assert shapely.intersects_xy(sample.area, tab.cells[["x", "y"]].to_numpy()).all()
    tab.do("exclude", ring=ring(0, 0, 2560, 1500))
    assert "no longer suffices" in " ".join(tab.account["warnings"])
    report = tab.sign().report
    assert ("from a sample of" in report, "The hot spot" in report) == (True, False)
    model.predict(folder / "a.svs", out=out)
    assert "begun on an earlier sample" in " ".join(Tab(out).account["warnings"])


def test_a_tumour_that_is_outlined_in_a_samples_file_takes_out_nothing(counted, tmp_path):
    sampled, path = (
        stored(counted[0] / "sample"),
        write_geojson(tmp_path / "a.geojson", outline(0, 0, 500, 500, "Tumor")),
    )
    model = replace(sampled, tumour=np.ones((80, 80), bool), facts=sampled.facts | {"downsample": 32})
    with open_slide(counted[0] / "a.svs") as slide:
        areas = [
            _taken_out(path, slide, own, shapely.box(0, 0, 500, 500)).area
            for own in (model, replace(model, sample=None))
        ]
    assert areas == [0, pytest.approx(2560**2 - 500**2, rel=0.01)]


def test_a_signed_sample_decides_no_subtype_near_the_cut_or_against_the_full_count(counted, tmp_path):
    folder, model, sampled, full = counted
    case = pd.DataFrame({"case_id": ["a"], "patient_id": "a", "site": "north", "file": str(folder / "a.svs")})
    model.predict(case, out=(out := tmp_path / "out"), sampling_margin=MARGIN)
    (receptors := tmp_path / "receptors.csv").write_text("patient_id,site,er,pr,her2\na,north,90%,90%,0\n")
    Tab(out).sign()

    def decided(cut):
        (row,) = patients([out], out=tmp_path / "pages", receptors=receptors, ki67_cut=cut).to_dict("records")
        return row["surrogate_subtype"], text_of((tmp_path / "pages" / row["page"]).read_text())

    assert (decided(14)[0], decided(round(sampled.score))[0]) == ("luminal_b", "")
    model.predict(case, out=out)
    subtype, page = decided(14)
    assert (subtype, f"earlier sample. Today's count gives {full.score:.1f}" in page) == ("luminal_b", True)
    table = pd.read_csv(out / "predictions.csv", dtype=str)
    for today in ({"score": "13"}, {"score": "", "status": "withheld", "reason": "one may be a control"}):
        table.assign(**today).to_csv(out / "predictions.csv", index=False)
        subtype, page = decided(14)
        assert (subtype, "today's count does not bear out" in page) == ("", True)


def grid(side):
    corners = 100.0 * np.indices((side, side)).reshape(2, -1).T
    return np.hstack([corners, corners + 100])


def test_a_count_goes_on_near_a_cut_off():
    def windows_needed(score):
        random = np.random.default_rng(0)
        positive = np.round(10 * score + random.normal(0, 15, 900))
        whole = Sample.of_all(grid(30), random.random((900, 2)), margin=1, seed=0)
        enough = (own for own in whole.beginnings() if own.suffices(positive[own.numbers], 1000 + 0 * own.numbers))
        return len(next(enough, whole).numbers)

    assert windows_needed(25) == 30 < windows_needed(20.4) < windows_needed(20) == 900


def test_cells_are_tallied_by_their_window():
    sample = next(Sample.of_all(grid(12), np.zeros((144, 2)), margin=1, seed=0).beginnings())
    cells = Cells.of(np.random.default_rng(0).uniform(-50, 1300, (5000, 2)), 1 + np.arange(5000) % 2)
    inside = np.array([shapely.intersects_xy(shapely.box(*box), cells.xy) for box in sample.boxes])
    assert np.array_equal(sample.tallies(cells), [(inside & cells.positive).sum(axis=1), inside.sum(axis=1)])
