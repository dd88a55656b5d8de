"""An aggregator that answers by the strongest tile for each class."""

from typing import Any

from torch import Tensor, nn

import mastos


class MaxPool(mastos.Aggregator):
    title = "max-pooling"
    may_keep_cases = False

    def __init__(self, features: int, classes: int, settings: Any) -> None:
        super().__init__(features, classes, settings)
        self.project = nn.Linear(features, settings.width)
        self.classify = nn.Linear(settings.width, classes)

    def pool(self, tiles: Tensor) -> mastos.Pooled:
        hidden = self.project(tiles).relu()
        scores = self.classify(hidden)
        return mastos.Pooled(scores.amax(dim=0), scores.T.softmax(dim=1), hidden.amax(dim=0))
