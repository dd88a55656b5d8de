"""A task's part of a paper's methods."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Methods:
    """How a model was made, in whole sentences. Whatever is left empty is marked as the authors' to write."""

    preparation: str = ""
    """How images were read, prepared and checked."""
    predictors: str = ""
    """What the model is given of each case, and how that was scaled or selected."""
    training: str = ""
    """How the model was fitted, tuned and calibrated."""
    imbalance: str = ""
    """What was done about classes of unequal size, or that nothing was."""
    reference: str = ""
    """What the task adds to the case table's labels or scores, if anything."""
    unused: tuple[str, ...] = ()
    """The keys of the card's `params` that played no part in this model, so that no paper states them."""
