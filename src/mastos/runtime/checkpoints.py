"""Where a network's training stands, so that a stopped stage goes on from there and ends as it would have."""

import io
import pickle
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import count
from pathlib import Path
from typing import Any

from mastos.runtime.files import atomic

SECONDS_APART = 30

_place: ContextVar[tuple[Path, Iterator[int]] | None] = ContextVar("place", default=None)


@contextmanager
def kept_in(folder: Path | None) -> Iterator[None]:
    """Its name must be particular to all that decides the training. Without one, nothing is kept."""
    token = _place.set((folder, count()) if folder else None)
    try:
        yield
    finally:
        _place.reset(token)


def next_place() -> Path | None:
    """A rerun asks in the same order, and so gets the same places."""
    return place[0] / str(next(place[1])) if (place := _place.get()) else None


class Checkpoint:
    """Of one training loop."""

    def __init__(self) -> None:
        self._path, self._saved = next_place(), time.monotonic()
        self._begun = self._saved

    def load(self) -> dict[str, Any] | None:
        import torch

        # One that a power cut left damaged costs only the time to train again.
        with suppress(EOFError, OSError, RuntimeError, pickle.UnpicklingError):
            return torch.load(self._path, "cpu", weights_only=True) if self._path else None
        return None

    def offer(self, state: Callable[[], dict[str, Any]], is_last: bool = False) -> None:
        """It is kept if the last one is old enough, and at the end of a training that took that long."""
        import torch

        if self._path and time.monotonic() - (self._begun if is_last else self._saved) >= SECONDS_APART:
            # PyTorch's own writer would hide a full disk behind a RuntimeError.
            torch.save(state(), stream := io.BytesIO())
            with atomic(self._path) as temporary:
                temporary.write_bytes(stream.getbuffer())
            self._saved = time.monotonic()
