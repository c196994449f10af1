"""Every run leaves a report, and no run fails for want of one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from labelwise.storage.study.folder import State, Study


def refresh_report(study: Study, state: State, notice: Callable[[str], None]) -> None:
    try:
        _write(study, state)
    except Exception as error:
        notice(
            f"The report was not written ({str(error) or type(error).__name__}). The study is "
            "unharmed, and `labelwise report` tries again."
        )


@contextmanager
def reporting_failure(study: Study) -> Iterator[None]:
    """Goes around `running`, which decides whether an error counts as a failed run."""
    try:
        yield
    except Exception:
        with suppress(Exception):
            if study.last_run().state == "failed":
                _write(study, "failed")
        raise


def _write(study: Study, state: State) -> None:
    # Imported late, so that `labelwise run` saves its settings before any slow import.
    from labelwise.tasks.report.page import write_report

    write_report(study, state=state)
