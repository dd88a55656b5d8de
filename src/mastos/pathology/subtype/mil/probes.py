"""The aggregators that are linear at heart, and are fitted in a second without gradient descent over tiles."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from scipy import linalg
from torch import Tensor, nn

from mastos.core.arrays import Floats, Ints
from mastos.pathology.subtype.mil.aggregators import MOST_DEVIATIONS, Aggregator, Pooled, softmax_within
from mastos.pathology.subtype.mil.bags import Batch, Samples, spread_of
from mastos.pathology.subtype.mil.poolings import POOLINGS
from mastos.pathology.subtype.mil.settings import MilSettings
from mastos.pathology.subtype.mil.sites import shrinking, site_directions, site_signature

_LOG_C_STEPS, _LOG_C_SD = np.arange(-1, 2.1, 0.5), 0.35
_FEWEST_FREQUENCIES, _KERNEL_SHARPNESS, _TILE_FREQUENCIES = 2048, 0.75, 1024
_ROUNDS, _RIDGE, _SITE_STRENGTH, _WHITENED_AXES, _WITNESS_C = 8, 3, 15, 64, 0.3
_HALF_WEIGHT_TILES = 4


class Step(NamedTuple):
    """One of the models that a validation fold may choose."""

    value: float
    log_prior: float
    logits: list[Tensor]
    """For the training cases, and then for each validation set."""


class Probe(Aggregator):
    """A logistic regression on a summary of the bag."""

    attends = False
    axis: ClassVar[str] = "C"
    """What the steps of `fit` count."""
    usual_log_c: ClassVar[float] = 0
    classify: nn.Linear

    @abstractmethod
    def summarise(self, batch: Batch) -> Tensor:
        """Return what `classify` takes of each standardised bag."""

    @abstractmethod
    def fit(self, samples: Samples, rows: Ints, held: Sequence[Ints]) -> Iterator[Step]:
        """Fit on `rows`, and become each model in turn that a validation set among `held` may choose."""

    def logits(self, batch: Batch) -> Tensor:
        return self.classify(self.summarise(batch))

    def _summaries(self, batches: Iterable[Batch]) -> Tensor:
        return torch.cat([self.summarise(batch) for batch in batches])

    def _penalties(self, summaries: list[Tensor], samples: Samples, rows: Ints) -> Iterator[Step]:
        """Regress on the first summaries, which have a total variance of about 1, at each C in turn."""
        # The solution lies in the span of the cases, which may be far fewer than the features.
        axes = torch.linalg.qr(summaries[0].T).Q
        projected, axes = summaries[0] @ axes, axes.double()
        for log_c in self.usual_log_c + _LOG_C_STEPS:
            self._regress(projected, axes, samples, rows, 10**log_c)
            log_prior = -(((log_c - self.usual_log_c) / _LOG_C_SD) ** 2) / 2
            yield Step(float(f"{10**log_c:.3g}"), log_prior, [self.classify(own) for own in summaries])

    def _regress(self, summaries: Tensor, axes: Tensor, samples: Samples, rows: Ints, c: float) -> None:
        """Set `classify` to the regression on the cases' summaries along these axes, as if the classes were even."""
        from sklearn.linear_model import LogisticRegression

        count, labels, weights = self.class_count, samples.bags.labels[rows], _case_weights(samples, rows)
        values = summaries.double().numpy()
        # Half a case of each class at the centre keeps the fit defined where a class is missing from these folds.
        values, labels = np.vstack([values, np.tile(values.mean(axis=0), (count, 1))]), np.r_[labels, 0:count]
        weights = np.r_[weights, [0.5] * count]
        fitted = LogisticRegression(C=c, max_iter=1000).fit(values, labels, weights)
        sides = np.array([[-0.5], [0.5]]) if count == 2 else np.eye(count)
        self.classify.weight.copy_(torch.tensor(sides @ fitted.coef_ @ axes.numpy().T))
        self.classify.bias.copy_(torch.tensor(sides @ fitted.intercept_ - np.log(np.bincount(labels, weights))))


def _case_weights(samples: Samples, rows: Ints) -> Floats:
    """A bag of a few tiles says less about its tumour than a large one."""
    weights = samples.sizes[rows] / (samples.sizes[rows] + _HALF_WEIGHT_TILES)
    return weights / weights.mean()


class LinearProbe(Probe):
    """It sees each feature's mean, its SD, and the means of its highest and of its lowest tenth of tiles.

    These poolings are standardised and shrunk along the sites' directions, and then have a total variance of 1.
    """

    title = "linear probe"
    summary_centre: Tensor
    summary_scale: Tensor
    summary_norm: Tensor

    def __init__(self, features: int, classes: int, settings: MilSettings) -> None:
        super().__init__(features, classes, settings)
        self.classify = nn.Linear(POOLINGS * features, classes)
        self.register_buffer("summary_centre", torch.zeros(POOLINGS * features))
        self.register_buffer("summary_scale", torch.ones(POOLINGS * features))
        self.register_buffer("summary_norm", torch.ones(POOLINGS * features))

    def adapt(self, samples: Samples, rows: Ints) -> None:
        poolings = samples.poolings[rows]
        self.summary_centre = torch.tensor(poolings.mean(axis=0, dtype=float)).float()
        # The SD of a constant feature is only rounding, which would tell the size of the bag.
        is_constant = np.tile(np.isinf(samples.moments(rows)[1]), POOLINGS)
        self.summary_scale = torch.tensor(np.where(is_constant, np.inf, spread_of(poolings))).float()
        self._balance(self._deviations(torch.tensor(poolings)).clamp(-MOST_DEVIATIONS, MOST_DEVIATIONS), samples, rows)

    def standardise(self, batch: Batch) -> Batch:
        """It standardises the poolings, and leaves the tiles as they are."""
        return batch

    def _deviations(self, poolings: Tensor) -> Tensor:
        return (poolings - self.summary_centre) / self.summary_scale

    def _summary(self, deviations: Tensor) -> Tensor:
        return self._shrunk(deviations.clamp(-MOST_DEVIATIONS, MOST_DEVIATIONS)) / self.summary_norm

    def _expand(self, summary: Tensor) -> Tensor:
        """Return what the regression takes of a summary."""
        return summary

    def _slopes(self, summary: Tensor) -> Tensor:
        """Return the classes × summary matrix that turns this summary into its logits, less those of a summary of 0."""
        return self.classify.weight

    def summarise(self, batch: Batch) -> Tensor:
        return self._expand(self._summary(self._deviations(torch.stack([own.values for own in batch.poolings]))))

    def pool(self, tiles: Tensor) -> Pooled:
        return self.forward(tiles)

    def explain(self, bag: Batch) -> Pooled:
        (poolings,), count = bag.poolings, len(bag.tiles)
        summary = self._summary(deviations := self._deviations(poolings.values))
        unclipped = (MOST_DEVIATIONS / deviations.abs()).clamp(max=1)
        slopes = self._shrunk(self._slopes(summary) / self.summary_norm) * unclipped / self.summary_scale
        evidence = self.classify(self._expand(torch.zeros_like(summary)))[:, None] / count
        for slope, parts in zip(slopes.chunk(POOLINGS, dim=1), poolings.parts(self.summary_centre), strict=True):
            evidence = evidence + slope @ parts.T
        return Pooled(self.classify(self._expand(summary)), torch.full_like(evidence, 1 / count), summary, evidence)

    def fit(self, samples: Samples, rows: Ints, held: Sequence[Ints]) -> Iterator[Step]:
        deviations = [self._deviations(torch.tensor(samples.poolings[own])) for own in (rows, *held)]
        return self._penalties([self._expand(self._summary(own)) for own in deviations], samples, rows)

    def _balance(self, deviations: Tensor, samples: Samples, rows: Ints) -> None:
        """Find each pooling's site directions, and the norm that gives all poolings the same variance."""
        blocks, origins = deviations.chunk(POOLINGS, 1), samples.bags.origins(rows)
        each = [torch.tensor(site_directions(own.double().numpy(), *origins)).float() for own in blocks]
        self.directions = torch.block_diag(*each)[: None if self.settings.shrink_sites else 0]
        variances = self._shrunk(deviations).square().mean(dim=0).view(POOLINGS, -1).sum(dim=1)
        self.summary_norm = (POOLINGS * variances).sqrt().clamp(min=1e-6).repeat_interleave(len(self.centre))


class KernelProbe(LinearProbe):
    """The linear probe's poolings under a Gaussian kernel, so that features may act in concert.

    The kernel is that of random Fourier features, so the model keeps no training case. Their frequencies are those of
    a Hartley transform after random changes of sign, which need no matrix to be stored.
    """

    title, usual_log_c = "kernel probe", 1
    signs: Tensor

    def __init__(self, features: int, classes: int, settings: MilSettings) -> None:
        super().__init__(features, classes, settings)
        width = len(self.summary_centre)
        self.register_buffer("signs", 2.0 * torch.randint(2, (-(-_FEWEST_FREQUENCIES // width), width)) - 1)
        self.classify = nn.Linear(2 * self.signs.numel(), classes)

    @staticmethod
    def _transform(values: Tensor) -> Tensor:
        """It is its own transpose."""
        spectrum = torch.fft.fft(values)
        return _KERNEL_SHARPNESS**0.5 * (spectrum.real - spectrum.imag)

    def _phases(self, summary: Tensor) -> Tensor:
        return self._transform(summary[..., None, :] * self.signs).flatten(-2)

    def _expand(self, summary: Tensor) -> Tensor:
        phases = self._phases(summary)
        return torch.cat([phases.cos(), phases.sin()], dim=-1) / self.signs.numel() ** 0.5

    def _slopes(self, summary: Tensor) -> Tensor:
        """Each wave counts with its secant from the phase 0, so the parts add up to the logits exactly."""
        phases, (cosines, sines) = self._phases(summary), self.classify.weight.chunk(2, dim=1)
        secants = sines * (phases / torch.pi).sinc() - cosines * phases / 2 * (phases / 2 / torch.pi).sinc().square()
        slopes = self._transform(secants.view(-1, *self.signs.shape)) * self.signs
        return slopes.sum(dim=1) / self.signs.numel() ** 0.5


class TileKernelProbe(Probe):
    """It compares bags by the mean Gaussian kernel between their tiles, and so sees which kinds of tile a bag holds.

    The kernel is that of random Fourier features, so the model keeps no training tile.
    """

    title, usual_log_c = "tile kernel probe", 0.5
    frequencies: Tensor
    summary_centre: Tensor
    summary_scale: Tensor

    def __init__(self, features: int, classes: int, settings: MilSettings) -> None:
        super().__init__(features, classes, settings)
        self.register_buffer("frequencies", torch.randn(features, _TILE_FREQUENCIES) * (2 / features) ** 0.5)
        self.classify = nn.Linear(2 * _TILE_FREQUENCIES, classes)
        self.register_buffer("summary_centre", torch.zeros(2 * _TILE_FREQUENCIES))
        self.register_buffer("summary_scale", torch.ones(()))

    def _centred(self, cosines: Tensor, sines: Tensor) -> Tensor:
        return torch.cat([cosines, sines], dim=1).sub_(self.summary_centre).div_(self.summary_scale)

    def summarise(self, batch: Batch) -> Tensor:
        phases = batch.tiles @ self.frequencies
        waves = (own.split(batch.sizes) for own in (phases.cos(), phases.sin_()))
        return self._centred(*(torch.stack([bag.mean(dim=0) for bag in own]) for own in waves))

    def pool(self, tiles: Tensor) -> Pooled:
        phases = tiles @ self.frequencies
        evidence = self.classify(waves := self._centred(phases.cos(), phases.sin_())).T / len(tiles)
        return Pooled(evidence.sum(dim=1), torch.full_like(evidence, 1 / len(tiles)), waves.mean(dim=0), evidence)

    def fit(self, samples: Samples, rows: Ints, held: Sequence[Ints]) -> Iterator[Step]:
        # Until their centre and scale are set, the summaries are the plain means of the waves.
        means = [self._summaries(map(self.standardise, samples.fixed(own))) for own in (rows, *held)]
        self.summary_centre = means[0].mean(dim=0)
        self.summary_scale = means[0].var(dim=0, correction=0).sum().sqrt().clamp(min=0.01)
        return self._penalties([(own - self.summary_centre) / self.summary_scale for own in means], samples, rows)


class WitnessProbe(Probe):
    """It learns for each class the one kind of tile that bears witness to it, and pools the tiles most like that.

    Tiles are whitened and scaled to unit length, so that likeness is a cosine. Each round weighs every bag's tiles by
    their likeness, and moves the witness to the weighted mean of the class's bags, less that of all other bags.
    """

    title, axis = "witness probe", "round"
    witnesses: Tensor

    def __init__(self, features: int, classes: int, settings: MilSettings) -> None:
        super().__init__(features, classes, settings)
        self.classify = nn.Linear(classes, classes)
        self.register_buffer("witnesses", torch.zeros(classes, features))

    def adapt(self, samples: Samples, rows: Ints) -> None:
        centre, scale = samples.moments(rows)
        self.centre, self.scale = torch.tensor(centre).float(), torch.tensor(scale).float()
        covariance = torch.zeros(len(centre), len(centre))
        for batch in samples.fixed(rows):
            tiles, sizes = self._clipped(batch.tiles), torch.tensor(batch.sizes)
            covariance.addmm_(tiles.T / (len(rows) * sizes.repeat_interleave(sizes)), tiles)
        nuisance = covariance.numpy()
        if self.settings.shrink_sites:
            signature = site_signature((samples.means[rows] - centre) / scale, *samples.bags.origins(rows))
            nuisance += _SITE_STRENGTH * signature.T @ signature
        largest = (max(0, len(centre) - _WHITENED_AXES), len(centre) - 1)
        variances, axes = linalg.eigh(nuisance, subset_by_index=largest)
        self.directions = torch.tensor(shrinking(variances / _RIDGE, axes.T)).float().contiguous()

    def standardise(self, batch: Batch) -> Batch:
        return Batch(nn.functional.normalize(super().standardise(batch).tiles, dim=1), batch.sizes)

    def _attend(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the likeness as classes × tiles, and the attention as bags × classes × tiles."""
        likeness = self.witnesses @ batch.tiles.T
        return likeness, softmax_within(likeness, batch.membership())

    def summarise(self, batch: Batch) -> Tensor:
        likeness, attention = self._attend(batch)
        return (likeness * attention).sum(dim=2)

    def pool(self, tiles: Tensor) -> Pooled:
        likeness, (attention,) = self._attend(Batch(tiles, [len(tiles)]))
        summary = (parts := likeness * attention).sum(dim=1)
        evidence = self.classify.weight @ parts + self.classify.bias[:, None] / len(tiles)
        return Pooled(self.classify(summary), attention, summary, evidence)

    def fit(self, samples: Samples, rows: Ints, held: Sequence[Ints]) -> Iterator[Step]:
        weights = torch.tensor(_case_weights(samples, rows)).float()
        is_class = torch.tensor(samples.bags.labels[rows] == np.arange(self.class_count)[:, None])
        own, others = (nn.functional.normalize(weights * side, p=1) for side in (is_class, ~is_class))
        training, *validations = (samples.passes(cases, self.standardise) for cases in (rows, *held))
        # With no witness yet, all tiles weigh the same.
        pooled = self._weighted_means(training(), torch.zeros(len(rows), *self.witnesses.shape))
        for number in range(1, _ROUNDS + 1):
            (mean, means_without), (rest, rests_without) = (_mean_of_bags(pooled, side) for side in (own, others))
            self.witnesses = mean - rest
            self.witnesses /= (spread := self._spread_of_likeness(training(), others)[:, None])
            # A bag is judged by what the other bags say, or its own odd tile would confirm itself.
            pooled = self._weighted_means(training(), witnesses := (means_without - rests_without) / spread)
            summaries = (pooled * witnesses).sum(dim=2)
            self._regress(summaries, torch.eye(self.class_count), samples, rows, _WITNESS_C)
            logits = [self.classify(summaries), *(self.classify(self._summaries(batches())) for batches in validations)]
            # A validation fold is too small to choose among the rounds, so the last one is kept.
            yield Step(number, 0 if number == _ROUNDS else -np.inf, logits)

    def _weighted_means(self, batches: Iterable[Batch], witnesses: Tensor) -> Tensor:
        """Return each bag's mean tile under the attention of its own `witnesses`, as bags × classes × features."""
        bags = (tiles for batch in batches for tiles in batch.tiles.split(batch.sizes))
        return torch.stack([(own @ tiles.T).softmax(dim=1) @ tiles for own, tiles in zip(witnesses, bags, strict=True)])

    def _spread_of_likeness(self, batches: Iterable[Batch], weights: Tensor) -> Tensor:
        """Return the SD of each class's likeness over the tiles of the bags that `weights` counts for it."""
        moments = []
        for batch in batches:
            likeness, even = self.witnesses @ batch.tiles.T, nn.functional.normalize(batch.membership().float(), p=1)
            moments.append(torch.stack([likeness, likeness.square()]) @ even.T)
        mean, square = (torch.cat(moments, dim=2) * weights).sum(dim=2)
        spread = (square - mean.square()).clamp(min=0).sqrt()
        return torch.where(spread > 1e-6, spread, torch.inf)


def _mean_of_bags(pooled: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean of bags × classes × features under each class's weights, and the same without each bag."""
    mean, own = torch.einsum("kb,bkf->kf", weights, pooled), weights.T[:, :, None]
    return mean, mean - (pooled - mean) * torch.where(own < 1, own / (1 - own), 0)
