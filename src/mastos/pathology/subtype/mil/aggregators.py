"""What an aggregator is: a model that pools a bag of tile features into a slide's answer."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from mastos.core import plugins
from mastos.core.arrays import Ints
from mastos.core.errors import MachineError
from mastos.pathology.subtype.mil.bags import Batch, Samples
from mastos.pathology.subtype.mil.settings import MilSettings
from mastos.pathology.subtype.mil.sites import site_directions

MOST_DEVIATIONS = 5
"""A unit that hardly fires in training must not drown the rest when it fires at another hospital."""


class Pooled(NamedTuple):
    """What an aggregator makes of one bag."""

    logits: Tensor
    """One for each class."""
    attention: Tensor
    """Weights over the tiles that sum to 1: one row for all classes, or classes × tiles."""
    embedding: Tensor
    """The slide's pooled features."""
    evidence: Tensor | None = None
    """Each tile's part in each logit, as classes × tiles. Without it, the logits are shared out by the attention."""


class Aggregator(nn.Module, ABC):
    """A bag network, which a package offers by name in the entry-point group `mastos.aggregators`.

    A subclass adds its layers in `__init__`, with the same arguments, and defines `pool`. Its own settings are in
    `settings.options`. Standardisation, the loss, training, storing and loading are inherited.
    """

    title: ClassVar[str]
    """The name that reports show. By default, it is the class's name."""
    attends: ClassVar[bool] = True
    """Whether its attention tells tiles apart. If it does not, tiles are ranked by their evidence."""
    may_keep_cases: ClassVar[bool]
    """Whether its weights may hold a training case's features, as prototypes do. A plug-in may, unless it says no."""
    centre: Tensor
    scale: Tensor
    directions: Tensor
    """Standardised tiles are shrunk along these rows."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.title = vars(cls).get("title", cls.__name__)
        cls.may_keep_cases = vars(cls).get("may_keep_cases", not cls.__module__.startswith("mastos."))

    def __init__(self, features: int, classes: int, settings: MilSettings) -> None:
        super().__init__()
        self.settings, self.class_count = settings, classes
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("scale", torch.ones(features))
        self.register_buffer("directions", torch.zeros(0, features))
        self.register_load_state_dict_pre_hook(_make_room_for_directions)

    @abstractmethod
    def pool(self, tiles: Tensor) -> Pooled:
        """Return the logits, attention and embedding of one bag, given as standardised tiles × features."""

    def logits(self, batch: Batch) -> Tensor:
        """Return the logits of a batch of standardised bags, as bags × classes. Override it to pool them at once."""
        return torch.stack([self.pool(tiles).logits for tiles in batch.tiles.split(batch.sizes)])

    def loss(self, batch: Batch, labels: Tensor) -> Tensor:
        """Return the mean training loss of a batch of standardised bags, which by default is their cross-entropy."""
        return functional.cross_entropy(self.logits(batch), labels)

    def adapt(self, samples: Samples, rows: Ints) -> None:
        """Learn from these training cases how to standardise tiles."""
        centre, scale = samples.moments(rows)
        self.centre, self.scale = torch.tensor(centre).float(), torch.tensor(scale).float()
        if self.settings.shrink_sites:
            means = (samples.means[rows] - centre) / scale
            self.directions = torch.tensor(site_directions(means, *samples.bags.origins(rows))).float()

    def standardise(self, batch: Batch) -> Batch:
        """Return a batch of the encoder's features as `pool`, `logits` and `loss` take it."""
        return Batch(self._shrunk(self._clipped(batch.tiles)), batch.sizes)

    def _clipped(self, tiles: Tensor) -> Tensor:
        return (tiles - self.centre).div_(self.scale).clamp_(-MOST_DEVIATIONS, MOST_DEVIATIONS)

    def _shrunk(self, values: Tensor) -> Tensor:
        return values - values @ self.directions.T @ self.directions if len(self.directions) else values

    def forward(self, bag: Tensor) -> Pooled:
        """Standardise and pool a bag of the encoder's features. Attention and evidence come as classes × tiles."""
        return self.explain(Batch(bag, [len(bag)]))

    def explain(self, bag: Batch) -> Pooled:
        """Do the same for a batch of one bag, which the members of an ensemble share."""
        pooled = self.pool(self.standardise(bag).tiles)
        attention = pooled.attention.expand(len(pooled.logits), len(bag.tiles))
        evidence = attention * pooled.logits[:, None] if pooled.evidence is None else pooled.evidence
        return pooled._replace(attention=attention, evidence=evidence)


def _make_room_for_directions(module: Aggregator, stored: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Their number depends on the training cases, and a bundle of format 1 has none."""
    directions = stored.setdefault(f"{prefix}directions", module.directions[:0])
    module.directions = module.directions.new_empty(directions.shape)


def find_aggregator(name: str) -> type[Aggregator]:
    """Return the aggregator that is installed under this name, such as `clam_sb`."""
    if not (isinstance(found := plugins.load(plugins.AGGREGATORS, name), type) and issubclass(found, Aggregator)):
        raise MachineError(f"The aggregator {name!r} is not a subclass of Aggregator. Correct or remove its package.")
    return found


def softmax_within(scores: Tensor, membership: Tensor) -> Tensor:
    """Return the softmax of rows × tiles within each bag, as bags × rows × tiles. Other bags' tiles get 0."""
    return torch.where(membership[:, None], scores, -torch.inf).softmax(dim=2)
