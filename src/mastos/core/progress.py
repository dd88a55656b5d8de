"""How far long work is, its rate and the time left: a bar in a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import TypeVar

from tqdm import tqdm

from mastos.core.job import in_worker

T = TypeVar("T")

SECONDS_A_LINE = 30


def progress(
    items: Iterable[T], label: str, total: int, done: int = 0, size: Callable[[T], int] = lambda _: 1
) -> Iterator[T]:
    """Yield the items and show progress. `size` is an item's share of `total`. Logs travel: name no case in `label`."""
    # Several processes cannot share a bar.
    draws = sys.stderr.isatty() and not in_worker()
    start = said = time.monotonic()
    reached, layout = done, "{desc}: {n} of {total}, {rate_fmt}, {remaining} left"
    with tqdm(desc=label, total=total, initial=done, leave=False, delay=1, disable=not draws) as bar:
        for item in items:
            yield item
            bar.update(size(item))
            reached += size(item)
            if not draws and (now := time.monotonic()) - said >= SECONDS_A_LINE:
                line = tqdm.format_meter(reached, total, now - start, prefix=label, bar_format=layout, initial=done)
                print(line, file=sys.stderr, flush=True)
                said = now


@cache
def note(text: str) -> None:
    """Say once in each process how work is being done, such as which library does it. Name no case."""
    tqdm.write(text, sys.stderr)
