"""Take the study on in the background, whenever a round is complete or a sheet is saved."""

import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel

from labelwise.numerics.errors import LabelwiseError
from labelwise.storage.study.folder import BusyError, Study
from labelwise.tasks.pipeline.direct import buy_labels, conclude
from labelwise.tasks.pipeline.reporting import refresh_report
from labelwise.tasks.pipeline.stages import Stages
from labelwise.tasks.progress.labels import Progress, progress_of
from labelwise.tasks.runtime.compute import computing
from labelwise.tasks.runtime.job import Job
from labelwise.tasks.runtime.monitor import Advance, ConsoleMonitor
from labelwise.tasks.runtime.session import running


class Activity(BaseModel):
    """`step` is None while nothing runs, and `share` while it is not known how much is left."""

    step: str | None = None
    share: float | None = None
    error: str | None = None


class _PageMonitor(ConsoleMonitor):
    def __init__(self, activity: Activity) -> None:
        super().__init__()
        self._activity = activity

    @contextmanager
    def bar(self, label: str, total: int | None) -> Iterator[Advance]:
        activity = self._activity

        def advance(steps: int) -> None:
            activity.share = (activity.share or 0) + steps / total if total else None

        activity.step, activity.share = label, None
        yield advance
        activity.share = None


class Runner:
    def __init__(self, folder: Path) -> None:
        self._study, self.activity = Study(folder), Activity()
        self._monitor = _PageMonitor(self.activity)
        self._handled: object = None

    def keep_up(self, progress: Progress) -> None:
        """Start a run if there is news for it, and none of ours is going."""
        if self.activity.step is None and (news := self._news(progress)) != self._handled:
            self._handled, self.activity.step = news, "Taking in the labels"
            # A study survives any kill, so the thread need not hold up the exit.
            threading.Thread(target=self._run, daemon=True).start()

    def retry(self) -> None:
        self._handled = None

    def _news(self, progress: Progress) -> object:
        """A label in the middle of a round is no news."""
        study = self._study
        files = [*study.path.glob("to-label.*"), *study.path.glob("sheets/*")]
        stamps = sorted((path.name, path.stat().st_mtime_ns) for path in files if path.exists())
        labels = None if progress.pending else (progress.key, len(progress.failed))
        return stamps, labels, progress.budget, len(progress.rounds)

    def _run(self) -> None:
        study, activity = self._study, self.activity
        try:
            with (
                running(study, {}) as settings,
                computing(workers=settings.workers, scheduler=settings.scheduler) as compute,
            ):
                activity.error = None
                if settings.labels or settings.command or settings.oracle:
                    raise LabelwiseError("The study now has another source of labels. Stop here.")
                stages = Stages(Job(study, settings, compute, self._monitor))
                labels = buy_labels(stages)
                # From here on the page has rows again, and what follows keeps nobody waiting.
                progress = progress_of(study, stages.job.settings)
                if bool(progress.pending) == (stages.state == "waiting"):
                    self._handled = self._news(progress)
                conclude(stages, labels)
                study.mark(stages.state)
                activity.step = "Writing the report"
                refresh_report(study, stages.state, self._monitor.notice)
        except BusyError:
            self._handled = None
        except LabelwiseError as error:
            activity.error = str(error)
        except Exception as error:
            traceback.print_exc()
            activity.error = f"The run failed with {type(error).__name__}; see the terminal."
        finally:
            activity.step = activity.share = None
