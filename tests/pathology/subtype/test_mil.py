from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import special
from sklearn.metrics import roc_auc_score
from torchvision.ops import sigmoid_focal_loss

from mastos.core import plugins
from mastos.core.checkpoints import kept_in
from mastos.core.errors import InputError, MachineError
from mastos.core.settings import validate
from mastos.pathology.subtype.mil import training
from mastos.pathology.subtype.mil.aggregators import Aggregator, Pooled, find_aggregator
from mastos.pathology.subtype.mil.bags import Bags, Batch, packed, sampled
from mastos.pathology.subtype.mil.folds import cross_validate, fit_predict
from mastos.pathology.subtype.mil.networks import focal_loss
from mastos.pathology.subtype.mil.settings import MilSettings
from mastos.stats.recalibration import calibrate_balanced
from tests.support.bags import SMALL, ensemble_of, planted

NETWORKS = ["clam_sb", "clam_mb", "mean_pool", "transformer"]


def random_network(architecture):
    """A new network's last layer is all zero, which would hide the others."""
    network = find_aggregator(architecture)(6, 3, SMALL.completed()).eval()
    torch.nn.init.normal_(network.classify.weight)
    return network


def test_clam_by_itself_has_the_papers_sizes_and_sees_the_features_as_they_are():
    settings = MilSettings(architecture="clam_sb").completed()
    network = find_aggregator("clam_sb")(1024, 4, settings)
    shapes = {name: tuple(layer.weight.shape) for name, layer in network.named_children()}
    assert shapes == {
        "project": (512, 1024),
        "gate": (2 * 256, 512),
        "attend": (1, 256),
        "classify": (4, 512),
        "cluster": (4, 512),
    }
    assert (settings.shrink_sites, settings.learning_rate) == (False, 1e-4)
    assert MilSettings(width=40, shrink_sites=False).completed().model_dump(include={"width", "shrink_sites"}) == {
        "width": 40,
        "shrink_sites": False,
    }


def test_focal_loss_is_torchvisions():
    margins = torch.linspace(-8, 8, 33)
    assert focal_loss(margins, 2).mean() == pytest.approx(sigmoid_focal_loss(margins, torch.ones(33), -1, 2, "mean"))


@pytest.mark.parametrize("architecture", ["clam_sb", "clam_mb"])
@pytest.mark.parametrize(("count", "most", "least"), [(40, 8, 8), (16, 8, 8), (5, 3, 2), (2, 1, 1), (1, 1, 0)])
def test_the_loss_is_the_methods(architecture, count, most, least):
    torch.manual_seed(count)
    network = random_network(architecture).requires_grad_(False)
    bag, label = torch.randn(count, 6), 1
    tiles = network.project(bag).relu()
    gate = network.gate(tiles)
    attention = network.attend(gate[:, :8].tanh() * gate[:, 8:].sigmoid()).softmax(dim=0).expand(-1, 3)
    logits = torch.stack([network.classify(attention[:, k] @ tiles)[k] for k in range(3)])
    instance = []
    for k in range(3):
        order = attention[:, k].argsort(descending=True).tolist()
        chosen = order[:most] + order[count - least :] * (k == label)
        targets = torch.tensor([float(k == label)] * most + [0.0] * (len(chosen) - most))
        instance.append(sigmoid_focal_loss(network.cluster(tiles[chosen])[:, k], targets, -1, 2, "mean"))
    expected = 0.7 * torch.nn.functional.cross_entropy(logits, torch.tensor(label)) + 0.3 * sum(instance) / 3
    assert network.loss(Batch(bag, [count]), torch.tensor([label])).item() == pytest.approx(expected.item(), rel=1e-5)
    assert network(bag.flip(0)).logits.tolist() == pytest.approx(logits.tolist(), abs=1e-5)


@pytest.mark.parametrize("architecture", NETWORKS)
def test_bags_that_share_a_step_give_the_mean_of_their_own_losses_and_gradients(architecture):
    torch.manual_seed(0)
    network = random_network(architecture)
    sizes, labels = [1, 40, 2, 17, 5], torch.tensor([0, 1, 2, 1, 0])
    tiles = torch.randn(sum(sizes), 6)
    together = network.loss(Batch(tiles, sizes), labels)
    each = [
        network.loss(Batch(own, [len(own)]), label[None]) for own, label in zip(tiles.split(sizes), labels, strict=True)
    ]
    apart = torch.stack(each).mean()
    assert together.item() == pytest.approx(apart.item(), rel=1e-5)
    gradients = [torch.autograd.grad(loss, network.project.weight)[0].numpy() for loss in (together, apart)]
    assert gradients[0] == pytest.approx(gradients[1], rel=1e-5, abs=1e-6)


def test_in_the_transformer_a_tile_means_more_or_less_by_the_company_that_it_keeps():
    torch.manual_seed(0)
    bag, changes = torch.randn(30, 6), {}
    for architecture in ("transformer", "clam_sb"):
        network = random_network(architecture).requires_grad_(False)
        first_tiles = [(own := network(tiles)).evidence[:, 0] / own.attention[:, 0] for tiles in (bag, bag[:2])]
        changes[architecture] = (first_tiles[0] - first_tiles[1]).abs().max()
        assert network(bag.flip(0)).logits.tolist() == pytest.approx(network(bag).logits.tolist(), abs=1e-5)
    assert changes["transformer"] > 1e-3 > 1e-5 > changes["clam_sb"]


def test_attention_finds_planted_tiles_that_mean_pooling_dilutes():
    bags, fresh, areas = planted(45, size=100), planted(60, seed=1, size=100), {}
    for architecture in NETWORKS:
        settings = SMALL.model_copy(update={"architecture": architecture, "max_epochs": 15, "min_steps": 150})
        model = ensemble_of(cross_validate(bags, np.arange(45) // 15, settings, 0), settings)
        probabilities = model(Batch.of([fresh.load(n) for n in range(60)]))
        areas[architecture] = roc_auc_score(fresh.labels, probabilities, multi_class="ovr")
        attention = [model.explain(fresh.load(n)).attention[k] for n, k in enumerate(fresh.labels)]
        assert np.mean([roc_auc_score(np.arange(100) < 3, own) for own in attention]) > 0.8
        assert model.embed(fresh.load(0)).shape == (3, 3 * 16 if architecture == "clam_mb" else 16)
    assert min(areas["clam_sb"], areas["clam_mb"], areas["transformer"]) > max(0.95, areas["mean_pool"])


class MaxPool(Aggregator):
    attends = False

    def __init__(self, features, classes, settings):
        super().__init__(features, classes, settings)
        self.hidden = torch.nn.Linear(features, settings.options["units"])
        self.head = torch.nn.Linear(settings.options["units"], classes)

    def pool(self, tiles):
        embedding = self.hidden(tiles).amax(dim=0)
        return Pooled(self.head(embedding), tiles.new_full((len(tiles),), 1 / len(tiles)), embedding)


def test_a_plug_in_states_only_its_layers_and_its_pooling(monkeypatch):
    monkeypatch.setitem(plugins.installed(plugins.AGGREGATORS), "max", SimpleNamespace(load=lambda: MaxPool))
    settings, fresh = (
        MilSettings(**SMALL.model_dump() | {"architecture": "max", "options": {"units": 12}}),
        planted(30, 1),
    )
    model = ensemble_of(cross_validate(planted(45), np.arange(45) // 15, settings, 0), settings)
    probabilities = model(Batch.of([fresh.load(n) for n in range(30)]))
    assert roc_auc_score(fresh.labels, probabilities, multi_class="ovr") > 0.8
    attention = model.explain(fresh.load(0)).attention
    assert (MaxPool.title, attention.shape, model.embed(fresh.load(0)).shape) == ("MaxPool", (3, 30), (3, 12))


def test_an_architecture_must_be_an_installed_aggregator(monkeypatch):
    with pytest.raises(InputError, match=r"`architecture`, found 'clam'.*clam_mb, clam_sb, .*mean_pool"):
        validate(MilSettings, {"architecture": "clam"}, "params.yaml")
    for candidates in (["clam"], ["clam_sb", "clam_sb"], ["blend"]):
        with pytest.raises(InputError, match=r"`candidates` some of clam_mb, .* each once"):
            validate(MilSettings, {"candidates": candidates}, "params.yaml")
    with pytest.raises(InputError, match="multiple of the transformer's 4 heads"):
        validate(MilSettings, {"architecture": "transformer", "width": 30}, "params.yaml")
    monkeypatch.setitem(plugins.installed(plugins.AGGREGATORS), "odd", SimpleNamespace(load=lambda: torch.nn.Linear))
    with pytest.raises(MachineError, match="not a subclass of Aggregator"):
        find_aggregator("odd")


def test_nothing_of_a_fold_reaches_its_own_predictions():
    bags, fold, settings = planted(30), np.arange(30) // 6, SMALL.model_copy(update={"max_epochs": 3})
    bags = replace(bags, sites=np.arange(30) % 2)
    before = cross_validate(bags, fold, settings, 0).probabilities
    changed = replace(
        bags,
        labels=np.where(fold == 2, 0, bags.labels),
        sites=np.where(fold == 2, 7, bags.sites),
        load=lambda n: bags.load(n) + np.float32(50 * (n == 12)),
    )
    after = cross_validate(changed, fold, settings, 0).probabilities
    assert (after[13:18] == before[13:18]).all()
    assert not np.allclose(after[:12], before[:12])


def test_the_cross_site_study_trains_on_its_first_cases_alone():
    bags, rows = planted(70), (np.arange(69, 29, -1), np.arange(30))
    probabilities = fit_predict(bags, SMALL, 0, rows)
    assert roc_auc_score(bags.labels[:30], probabilities, multi_class="ovr") > 0.95
    assert (fit_predict(replace(bags, labels=np.r_[[0] * 30, bags.labels[30:]]), SMALL, 0, rows) == probabilities).all()


def test_classes_are_drawn_evenly_and_noise_stops_early(monkeypatch):
    noise, steps = np.random.default_rng(0).normal(size=(140, 2, 6)).astype(np.float32), []
    labels, clam = (np.arange(140) % 10 == 0).astype(int), find_aggregator("clam_sb")
    monkeypatch.setattr(clam, "loss", lambda *given, loss=clam.loss: steps.append(given[2].numpy()) or loss(*given))
    settings = SMALL.model_copy(update={"max_epochs": 50})
    with sampled(Bags(noise.__getitem__, labels, np.arange(140), np.zeros(140), 2), None) as samples:
        (stop,) = training.train("clam_sb", samples, np.arange(100), [np.arange(100, 140)], settings, 0)
    assert (drawn := np.concatenate(steps)).mean() == pytest.approx(0.5, abs=0.07)
    assert len(drawn) == 100 * (stop.step + 3) < 2000
    assert max(map(len, steps)) == 100 // 8
    curve = stop.curve("clam_sb", "fold 0")
    assert (curve.steps[-1], curve.still_improving) == (stop.step + 3, False)
    assert curve.validation[curve.kept - 1] <= min(curve.validation) + 1e-3


def test_a_training_that_its_limit_ends_says_that_it_was_still_improving():
    settings = SMALL.model_copy(update={"architecture": "clam_sb", "max_epochs": 4, "learning_rate": 0.002})
    curves = cross_validate(planted(90), np.arange(90) // 30, settings, 0).curves
    assert [(own.run, own.steps, own.still_improving) for own in curves] == [
        (f"fold {number}", (1, 2, 3, 4), True) for number in range(3)
    ]


@pytest.mark.parametrize("mapped", [0, 10**6])
def test_the_copy_of_the_tiles_lies_with_the_checkpoints_and_replaces_that_of_a_killed_run(
    tmp_path, monkeypatch, mapped
):
    monkeypatch.setattr("mastos.pathology.subtype.mil.bags._MOST_FEATURES_MAPPED", mapped)
    (tmp_path / "tiles").write_bytes(b"left behind" * 999)
    bags = planted(3)
    with kept_in(tmp_path), sampled(bags, None) as samples:
        assert (tmp_path / "tiles").stat().st_size == 3 * 30 * 6 * 4
        assert np.array_equal(samples.kept(1), bags.load(1))
    assert not (tmp_path / "tiles").exists()


def test_training_opens_a_small_bag_once_and_predicts_a_large_one_whole(monkeypatch):
    monkeypatch.setenv("MASTOS_WORKERS", "1")
    bags, opened, fold = planted(30, size=200), [], np.arange(30) // 6
    uneven = replace(bags, load=lambda n: opened.append(n) or bags.load(n)[: 200 if n == 0 else 60])
    settings = SMALL.model_copy(update={"architecture": "linear_probe", "tiles_a_step": 16})
    result = cross_validate(uneven, fold, settings, 0)
    assert np.bincount(opened).tolist() == [1 + 4 + 1] + [1] * 29
    member = training.network_from("linear_probe", result.members["linear_probe"][0], 3, settings)
    logits = training.logits_of([member], packed(map(uneven.load, range(6))))[0]
    # Calibration gives the cases of one fold the same slope and intercepts.
    slopes = np.diff(np.diff(np.log(result.probabilities[:6])), axis=0) / np.diff(np.diff(logits), axis=0)
    assert slopes == pytest.approx(slopes[-1, -1], rel=1e-3)


def test_calibration_undoes_balancing_and_overconfidence():
    random, shares = np.random.default_rng(0), np.array([0.7, 0.2, 0.1])
    labels = random.choice(3, 4000, p=shares)
    evidence = random.normal(size=(4000, 3)) + np.eye(3)[labels]
    truth = special.softmax(evidence + np.log(shares), axis=1)
    assert np.abs(calibrate_balanced(5 * evidence, labels)(5 * evidence) - truth).mean() < 0.01
