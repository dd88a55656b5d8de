"""The tile budget. All slides and bags here are synthetic."""

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import ndimage
from scipy.spatial import KDTree
from sklearn.metrics import roc_auc_score

from mastos import encode, load_model
from mastos.core.bundle import Decision
from mastos.pathology.slides.tiles import Tiles
from mastos.pathology.subtype.bags.graph_encoder import GraphEncoder
from mastos.pathology.subtype.bags.sampling import Sample, even_order
from mastos.pathology.subtype.budgets import BudgetStudy
from mastos.pathology.subtype.mil.bags import Bags
from mastos.pathology.subtype.mil.folds import cross_validate
from mastos.pathology.subtype.mil.settings import MilSettings
from tests.support.slides import on_glass, tissue, write_svs
from tests.support.studies import Study, stages_of

TASK = "slide_subtype"


@pytest.mark.parametrize("seed", range(5))
def test_any_sample_is_spread_more_evenly_than_by_chance_and_does_not_depend_on_the_other_tiles(seed):
    random = np.random.default_rng(seed)
    section, patches = (ndimage.gaussian_filter(random.normal(size=(140, 140)), 8) > 0 for _ in range(2))
    places = np.argwhere(section)
    tiles = Tiles(places[:, ::-1] * 512 + random.integers(5000, size=2), 512)
    order = even_order(tiles)
    for budget in (64, 250, 1000):
        sample, spacing = places[order[:budget]], np.sqrt(len(places) / budget)
        # By chance, some of so many tiles would be neighbours.
        assert KDTree(sample).query(sample, 2)[0][:, 1].min() > 0.5 * spacing
    assert patches[*sample.T].mean() == pytest.approx(patches[section].mean(), abs=0.02)
    kept = np.flatnonzero(random.random(len(places)) < 0.7)
    assert kept[even_order(tiles[kept])].tolist() == order[np.isin(order, kept)].tolist()


def test_a_core_that_is_one_tile_wide_gets_its_share_in_any_direction():
    along, block = np.arange(300), np.argwhere(np.ones((40, 45))) + 400
    cores = [np.outer(along, step) + start for step, start in (((1, 0), (0, 0)), ((0, 1), (0, 1)), ((1, 1), (2, 1)))]
    sample = even_order(Tiles(np.vstack([*cores, block]) * 256, 256))[:180]
    assert np.bincount(sample // 300)[:3] == pytest.approx([20] * 3, abs=3)


@pytest.fixture
def encoded(monkeypatch):
    """How many tiles of a slide the encoder was given."""
    seen, begin = [], GraphEncoder.begin

    def counted(self, tiles, stain):
        seen.extend(tile for tile in tiles if tile.std() > 0)
        return begin(self, tiles, stain)

    monkeypatch.setattr(GraphEncoder, "begin", counted)
    monkeypatch.setenv("MASTOS_WORKERS", "1")

    def since_last_asked():
        count = len(seen)
        seen.clear()
        return count

    return since_last_asked


@pytest.mark.parametrize("stain", ["none", "macenko"])
def test_raising_the_budget_encodes_only_the_missing_tiles_and_ends_at_the_whole_bag(
    small_encoder, tmp_path, encoded, stain
):
    pixels = tissue(1536, 2048)
    pixels[:, :512] = ndimage.gaussian_filter(pixels[:, :512], (9, 9, 0))
    slide = write_svs(tmp_path / "a.svs", on_glass(2048, 2560, (256, 256, pixels)))

    def bag_in(folder, budget=None):
        return encode(slide, tmp_path / folder, encoder=str(small_encoder), stain=stain, budget=budget)[0]

    whole = bag_in("whole")
    assert (encoded(), whole.attributes["left_out"][:6]) == (36, "blur 2")
    for budget, new in ((16, 16), (24, 8)):
        bag, expected = bag_in("sampled", budget), Sample(whole.path, budget)
        assert (encoded(), bag.attributes["format_version"]) == (new, 2)
        assert bag.coords.tolist() == expected.tiles(None).corners.tolist()
        assert bag.features == pytest.approx(expected.features(), abs=1e-5)
        # A quarter is blurred, of which the sample meets only a part.
        assert 18 < float(bag.attributes["left_out"].removeprefix("blur ").rstrip("%")) < 32
    assert (len(bag_in("sampled", 16).features), encoded()) == (24, 0)
    bag = bag_in("sampled")
    assert (encoded(), bag.coords.tolist()) == (12, whole.coords.tolist())
    assert bag.features == pytest.approx(whole.features, abs=1e-5)
    np.testing.assert_equal(bag.attributes, whole.attributes)


def test_a_study_trains_judges_and_serves_one_sample_and_loses_no_tile_to_a_lower_budget(
    small_encoder, tmp_path, mastos, encoded
):
    settings = {"classes": ["pink", "blue"], "external_sites": ["B"], "encoder.name": str(small_encoder)}
    settings |= {"tiles.size_px": 64, "tiles.budget": 24, "unfamiliar.withhold_from": None}
    study = Study.new(tmp_path / "trial", TASK, **settings, **{"model.architecture": "linear_probe"})
    rows = []
    for n in range(14):
        stains = {"stains": ((0.65, 0.7, 0.29), (0.4, 1.1, 0.3))} if n % 2 else {}
        write_svs(study.data / f"{n}.svs", tissue(320, 384, n, **stains))
        rows.append({"case_id": n, "patient_id": n, "site": "AB"[n >= 12], "file": f"{n}.svs"})
        rows[-1] |= {"label": ["pink", "blue"][n % 2], "synthetic": "true"}
    pd.DataFrame(rows).to_csv(study.data / "cases.csv", index=False)
    assert study.stages(mastos, *stages_of(TASK)).code == 0
    predictions = study.table("predictions.csv")
    assert (encoded(), *set(predictions["tiles"])) == (14 * 24, 24)
    assert "24, as now" in (study.outputs / "report.html").read_text()

    slide, params = study.data / "13.svs", study.root / "params.yaml"
    for budget in (16, 30):
        mastos("encode", slide, "--params", params, "--budget", budget, "--out", tmp_path / str(budget))
    files = [slide, tmp_path / "30" / "13.h5", tmp_path / "16" / "13.h5"]
    table = pd.DataFrame({"case_id": list("abc"), "file": files})
    model = load_model(study.outputs / "model")
    answers = model.predict(table)
    assert answers["p_blue"][:2].tolist() == pytest.approx([predictions["p_blue"].iloc[-1]] * 2, abs=1e-5)
    assert answers["tiles"][:2].tolist() == [24, 24]
    assert "at least 24 of its slide's tiles" in answers["reason"].iloc[2]
    of_slide, of_bag = (model.attention(table[n : n + 1])[["x", "y"]].to_numpy().tolist() for n in (0, 1))
    assert (len(of_slide), of_slide) == (24, of_bag)

    encoded()
    features = [stage for stage in stages_of(TASK) if "features" in str(stage)]
    for budget, new in ((16, 0), (None, 6), (24, 0), (None, 0)):
        study.set({"tiles.budget": budget})
        assert study.stages(mastos, *features).code == 0
        assert (encoded(), *set(study.table("features/development.csv")["tiles"])) == (14 * new, budget or 30)
    study.set({"tiles.budget": 24})
    assert study.stages(mastos, *stages_of(TASK)).code == 0
    pd.testing.assert_frame_equal(study.table("predictions.csv"), predictions, atol=1e-5)

    cases = pd.DataFrame(rows)
    mastos("encode", study.data / "0.svs", "--params", params, "--budget", 16, "--out", study.data)
    cases.replace({"file": {"0.svs": "0.h5"}}).to_csv(study.data / "cases.csv", index=False)
    assert "0.h5: expected a bag of at least 24" in study.stages(mastos, *stages_of(TASK)).err


def test_the_table_of_budgets_shows_what_rare_evidence_costs(tmp_path, monkeypatch):
    monkeypatch.setenv("MASTOS_WORKERS", "1")
    random, labels, fold, slides = np.random.default_rng(0), np.arange(36) % 2, np.arange(36) // 2 % 3, []
    for case, label in enumerate(labels):
        features = random.normal(size=(200, 6)).astype(np.float32)
        features[random.choice(200, 5 * label, replace=False), :3] += 8
        with h5py.File(tmp_path / f"{case}.h5", "w") as bag:
            bag["features"], bag["coords"] = features, np.argwhere(np.ones((10, 20)))[:, ::-1] * 256
        slides.append([Sample(tmp_path / f"{case}.h5")])
    settings = MilSettings(candidates=("linear_probe", "clam_sb"), min_steps=40, max_epochs=2)
    bags = Bags(lambda case: slides[case][0].features(), labels, np.arange(36), np.zeros(36), 2)
    study = BudgetStudy(slides, labels, fold, settings, result := cross_validate(bags, fold, settings, 0))
    few, every = study.probabilities([16, 200])
    assert every == pytest.approx(result.probabilities, abs=1e-5)
    lines = study.table(Decision())
    assert [line["budget"] for line in lines] == [16, 32, 64, 128, None]
    assert lines[0] == {
        "budget": 16,
        "tiles": 0.08,
        "auroc": pytest.approx(roc_auc_score(labels, few[:, 1])),
        "calls_changed": ((few[:, 1] > 0.5) != (every[:, 1] > 0.5)).sum(),
        "near": (abs(few - every)[:, 1] <= 0.03).mean(),
    }
    assert lines[0]["auroc"] < 0.85 < 0.95 < lines[-1]["auroc"]
