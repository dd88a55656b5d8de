import json
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mastos.pathology.ki67.deconvolution import Deconvolution
from mastos.pathology.ki67.nuclei.cells import Cells, Found
from mastos.pathology.ki67.nuclei.counting import count_slide
from mastos.pathology.ki67.nuclei.seams import spans
from mastos.pathology.ki67.settings import DeconvolutionSettings, WindowSettings
from mastos.pathology.slides.opening import open_slide
from mastos.stats.detection import matched
from tests.support.nuclei import planted
from tests.support.slides import damage, on_glass, outline, write_geojson, write_leica, write_svs

BASELINE = Deconvolution(DeconvolutionSettings())
PIXELS, CENTRES, POSITIVE = planted(400, 300)


@given(
    length=st.integers(1, 9000),
    window=st.integers(256, 3000),
    overlap=st.integers(96, 190),
    offset=st.integers(0, 5000),
)
def test_windows_own_every_pixel_once_with_a_margin(length, window, overlap, offset):
    start, first, last, end = np.array(spans(length, window, overlap, offset)).T
    assert (first[0], last[-1], first[1:].tolist()) == (0, length, last[:-1].tolist())
    assert (last > first).all()
    assert ((first - start)[1:] >= overlap / 2).all()
    assert ((end - last)[:-1] >= overlap / 2).all()
    assert (start % 16 == 0).all()
    assert (end - start <= window).all()


@pytest.mark.parametrize("side_px", [640, 641, 655])
def test_a_tumour_map_fits_the_overview_at_any_scale(tmp_path, side_px):
    def all_tumour(pixels, glass):
        return Found(Cells.of(), np.ones(pixels.shape[:2], bool))

    all_tumour.mpp, all_tumour.nucleus_um = 0.35, None
    with open_slide(write_svs(tmp_path / "a.svs", planted(170, 170, 0.25)[0][:side_px, :side_px], 0.25)) as slide:
        assert count_slide(slide, all_tumour, WindowSettings()).tumour.all()


@dataclass
class Shaky:
    """Places each nucleus a little differently in every window, as a network may."""

    mpp, nucleus_um = 0.5, None
    random = np.random.default_rng(0)

    def __call__(self, pixels, glass):
        found = BASELINE(pixels, glass)
        return replace(
            found, cells=replace(found.cells, xy=found.cells.xy + self.random.uniform(-1.5, 1.5, found.cells.xy.shape))
        )


@pytest.mark.parametrize(("size_um", "offset"), [(128, 0), (128, 37), (200, 100), (512, 0)])
def test_no_nucleus_is_lost_or_doubled_at_a_seam(tmp_path, size_um, offset):
    with open_slide(write_leica(tmp_path / "a.scn", PIXELS, 777, 333)) as slide:
        cells = count_slide(slide, Shaky(), WindowSettings(size_um=size_um, overlap_um=48), offset_px=offset).cells
    for own, truth in ((cells.positive, POSITIVE), (~cells.positive, ~POSITIVE)):
        assert matched(cells.xy[own], CENTRES[truth], 4).sum() == own.sum() == truth.sum()


def test_pale_negative_tissue_is_counted_and_glass_and_pen_are_not(tmp_path):
    pale, negatives, _ = planted(300, 300, share=0, blue=14, ground=1)
    pixels = on_glass(2048, 4096, (100, 100, PIXELS), (3300, 1300, pale))
    pixels[900:1200, :1500] = (20, 80, 170)
    seen = []

    class Watched:
        mpp, nucleus_um = 0.5, None

        def __call__(self, window, glass):
            seen.append(window.size // 3)
            return BASELINE(window, glass)

    with open_slide(write_svs(tmp_path / "a.svs", pixels)) as slide:
        cells = count_slide(slide, Watched(), WindowSettings(size_um=256)).cells
    assert (cells.positive.sum(), len(cells)) == (POSITIVE.sum(), len(CENTRES) + len(negatives))
    assert sum(seen) < 2048 * 4096 * 0.6


def test_a_field_packed_with_black_nuclei_is_neither_fluorescence_nor_pen(tmp_path):
    pixels, centres, _ = planted(160, 160, share=1)
    with open_slide(write_svs(tmp_path / "a.svs", (255 * (pixels / 255) ** 6).astype(np.uint8))) as slide:
        assert count_slide(slide, BASELINE, WindowSettings()).cells.positive.sum() == len(centres)


@pytest.fixture
def score(mastos, tmp_path):
    def run(*arguments):
        outcome = mastos("predict", "ki67", *arguments, "--model", "deconvolution", "--out", tmp_path / "out")
        return outcome, pd.read_csv(tmp_path / "out" / "predictions.csv", dtype={"flags": str}).set_index("case_id")

    return run


def test_day_one_without_a_study_or_training(score, tmp_path):
    slides = [
        write_svs(tmp_path / "20x.svs", PIXELS),
        write_svs(tmp_path / "40x.svs", planted(400, 300, 0.25)[0], 0.25),
    ]
    slides += [
        write_svs(tmp_path / "few.svs", PIXELS[:200, :200].copy()),
        write_svs(tmp_path / "blank.svs", on_glass(300, 300)),
    ]
    damage(torn := write_svs(tmp_path / "torn.svs", PIXELS), [5])
    outcome, table = score(*slides, torn)
    assert (outcome.code, "counts all nuclei" in outcome.out, "no score" in outcome.err) == (2, True, True)
    for name in ("20x", "40x"):
        row = table.loc[name]
        assert (row["positive_cells"], row["negative_cells"]) == (POSITIVE.sum(), (~POSITIVE).sum())
        assert row["score_low"] < row["score"] == round(100 * POSITIVE.mean(), 2) <= row["hot_spot_score"] + 1
        assert (row["category_14"], row["counted"], pd.isna(row["flags"])) == ("high", "all nuclei", True)
    assert table.loc["few", "flags"] == "fewer than 500 cells"
    assert np.isnan(table.loc["few", "hot_spot_score"])
    assert (table.loc["blank", "status"], np.isnan(table.loc["blank", "score"])) == ("failed", True)
    assert "damaged" in table.loc["torn", "flags"]
    assert table.loc["torn", "score"] == pytest.approx(table.loc["20x", "score"], abs=3)

    (path,) = (tmp_path / "out" / "overlays").glob("40x-*.geojson")
    features = json.loads(path.read_text())["features"]
    brown = np.array(
        [f["geometry"]["coordinates"] for f in features if f["properties"]["classification"]["name"] == "Positive"]
    )
    assert matched(brown, 2 * CENTRES[POSITIVE], 3).sum() == len(brown) == POSITIVE.sum()
    assert len(list(path.parent.glob("40x-*.jpg"))) == 2


def test_real_fields_score_alike_with_and_without_glass_in_view(reference, score, tmp_path):
    for number in range(4):
        field = Image.open(reference / "ki67" / "bcdata" / "images" / "test" / f"{number}.png").convert("RGB")
        field.save(tmp_path / f"alone-{number}.png")
        (slide := Image.new("RGB", (1280, 640), (220, 217, 209))).paste(field)
        slide.save(tmp_path / f"glass-{number}.png")
    table = score(*sorted(tmp_path.glob("*.png")), "--mpp", 0.25)[1]
    assert np.abs(table["score"][:4].to_numpy() - table["score"][4:].to_numpy()).mean() < 3
    assert not table["flags"].str.contains("H&E").any()


def test_a_region_limits_the_count_and_a_cases_slides_are_pooled(score, tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    other, _, positive = planted(200, 200, share=0.8)
    Image.fromarray(other).save(tmp_path / "b.png")
    write_geojson(tmp_path / "a.geojson", outline(0, 0, 393, 600, "Tumor"))
    (tmp_path / "cases.csv").write_text(
        "case_id;file;mpp;region\n007;a.png;0,5;a.geojson\nboth;a.png;0,5;\nboth;b.png;0,5;\n"
    )
    outcome, table = score(tmp_path / "cases.csv")
    assert outcome.code == 0
    assert table.loc["007", ["positive_cells", "counted"]].tolist() == [
        POSITIVE[CENTRES[:, 0] < 393].sum(),
        "all nuclei in the region",
    ]
    assert table.loc["both", "positive_cells"] == POSITIVE.sum() + positive.sum()


def test_scores_feed_the_labels_unless_they_are_flagged(score, mastos, tmp_path):
    made = {"P1": (320, 0.03), "P2": (320, 0.4), "P3": (150, 0.03)}
    score(*(write_svs(tmp_path / f"{n}.svs", planted(um, um, share=share)[0]) for n, (um, share) in made.items()))
    (tmp_path / "receptors.csv").write_text(
        "patient_id,er,pr,her2\n" + "".join(f"P{n},pos,pos,neg\n" for n in (1, 2, 3, 4))
    )
    scores = ("--ki67", tmp_path / "out" / "predictions.csv")
    assert (
        mastos(
            "labels", tmp_path / "receptors.csv", "--rule", "st-gallen", *scores, "--out", tmp_path / "labels.csv"
        ).code
        == 0
    )
    labels = pd.read_csv(tmp_path / "labels.csv", keep_default_na=False)
    assert labels["subtype"].tolist() == ["luminal_a", "luminal_b", "", ""]
    assert ("flagged" in labels["reason"][2], "missing" in labels["reason"][3]) == (True, True)
    assert set(labels["label_rule"]) == {"st-gallen-model-scored-all-nuclei"}
