"""What each counted window showed, kept so that a killed count, or a larger one, reads no window again."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import count, takewhile
from pathlib import Path

from mastos.core.arrays import Array
from mastos.core.authorship import remove_if_written
from mastos.core.files import atomic
from mastos.core.weights import prefixed, read_weights, write_weights

Seen = dict[str, Array]

_WINDOWS_A_FILE = 16


class Journal:
    """Arrays for each window, by its name. They go into numbered files named `stem`, if that is given."""

    def __init__(self, stem: Path | None = None) -> None:
        self._stem, self._unwritten = stem, list[str]()
        self.seen: dict[str, Seen] = {}
        self._files = list(takewhile(Path.exists, map(self._file, count()))) if stem else []
        for file in self._files:
            stored: dict[str, Seen] = defaultdict(dict)
            for name, values in read_weights(file).items():
                window, _, part = name.partition("/")
                stored[window][part] = values
            self.seen |= stored

    def add(self, window: str, seen: Seen) -> None:
        """Keep what a window showed."""
        self.seen[window] = seen
        self._unwritten.append(window)
        if self._stem and len(self._unwritten) >= _WINDOWS_A_FILE:
            self._files.append(self._file(len(self._files)))
            self._write(self._files[-1], self._unwritten)

    def keep(self) -> None:
        """Put all the windows into one file, from which a larger count can go on."""
        self._write(self._file(0), self.seen)
        self._remove_from(1)

    def discard(self) -> None:
        """Remove the files, once the full count is stored."""
        self._remove_from(0)

    def _file(self, number: int) -> Path:
        assert self._stem
        return self._stem.with_name(f"{self._stem.name}.windows-{number}.safetensors")

    def _write(self, file: Path, windows: Iterable[str]) -> None:
        with atomic(file) as temporary:
            write_weights(temporary, {k: v for name in windows for k, v in prefixed(name, self.seen[name]).items()})
        self._unwritten = []

    def _remove_from(self, first: int) -> None:
        # The last goes first, so that a kill leaves no gap in the numbers.
        while len(self._files) > first:
            remove_if_written(file := self._files.pop())
            file.unlink(missing_ok=True)
