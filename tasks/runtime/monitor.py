"""Where a run's progress, notices and events go."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

Event = Literal["waiting", "finished", "drift", "labels-failed"]
Advance = Callable[[int], None]


class Monitor:
    """The Python API's monitor: no bars, and notices as warnings."""

    @contextmanager
    def bar(self, label: str, total: int | None) -> Iterator[Advance]:
        yield lambda steps: None

    def notice(self, text: str) -> None:
        warnings.warn(text, stacklevel=2)

    def event(self, kind: Event, **details: object) -> None:
        """Something that a user's automation may react to. Details are plain JSON values."""


class ConsoleMonitor(Monitor):
    """Bars and notices on standard error."""

    def __init__(self) -> None:
        self.console = Console(stderr=True, markup=False, emoji=False, highlight=False)
        self._said: set[str] = set()

    @contextmanager
    def bar(self, label: str, total: int | None) -> Iterator[Advance]:
        progress = Progress(
            TextColumn("{task.description:<28}", markup=False),
            BarColumn(bar_width=24),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            console=self.console,
        )
        with progress:
            task = progress.add_task(label, total=total)
            yield lambda steps: progress.advance(task, steps)
            if total is None:
                done = progress.tasks[0].completed or 1
                progress.update(task, total=done, completed=done)

    def notice(self, text: str) -> None:
        if text not in self._said:
            self.console.print(f"Note: {text}", soft_wrap=True)
        self._said.add(text)


class RecordingMonitor(ConsoleMonitor):
    """Also keeps notices and events, for a monitor that does not exist yet."""

    def __init__(self) -> None:
        super().__init__()
        self.notices: list[str] = []
        self._events: list[tuple[Event, dict[str, object]]] = []

    def notice(self, text: str) -> None:
        super().notice(text)
        self.notices.append(text)

    def event(self, kind: Event, **details: object) -> None:
        self._events.append((kind, details))

    def replay(self, monitor: ConsoleMonitor) -> None:
        """The console has had the notices, and does not get them again."""
        monitor._said |= self._said
        while self.notices:
            monitor.notice(self.notices.pop(0))
        while self._events:
            kind, details = self._events.pop(0)
            monitor.event(kind, **details)
