"""`labelwise serve`: check what was asked for, and start a server and the scheduled studies."""

import re
import signal
import subprocess
import sys
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import psutil
from cronsim import CronSim, CronSimError
from tzlocal import get_localzone_name

from labelwise.flows.hosting.environment import configure_prefect, configured_api_url
from labelwise.flows.hosting.server import lasting_server
from labelwise.numerics.errors import InputError, LabelwiseError
from labelwise.storage.study.folder import Study
from labelwise.tasks.runtime.guard import Guarded, describe_exit

DEFAULT_SECONDS = 300.0
_LONGEST_SECONDS = 90 * 86400  # Prefect schedules no further than 100 days ahead
_STOP_SECONDS = 20.0
_GRACE_SECONDS = 3.0


def serve_studies(
    studies: list[Path], *, every: float | None, cron: str | None, port: int | None
) -> None:
    """Run the studies on a schedule until Ctrl-C."""
    served = _started_studies(studies)
    _check_timing(every, cron)
    with suppress(KeyboardInterrupt):
        configure_prefect()
        seconds, zone = every or DEFAULT_SECONDS, "" if cron is None else _time_zone()
        if cron is not None:
            _check_cron(cron)
        command = [sys.executable, "-P", "-m", "labelwise.flows.serving.runner"]
        command += ["users" if configured_api_url() else "own", str(seconds), cron or "", zone]
        command += [str(study.path) for study in served]
        with (
            lasting_server(port) as api,
            Guarded(command, stdout=subprocess.PIPE, stderr=2, grace=_GRACE_SECONDS) as runner,
        ):
            assert runner.process.stdout is not None
            try:
                if (said := runner.process.stdout.readline()) == b"ready\n":
                    when = f"at {cron} ({zone})" if cron else f"every {seconds:g} s"
                    names = ", ".join(study.name for study in served)
                    print(f"Dashboard: {api.dashboard_url}")
                    print(f"Running {names} {when}. Ctrl-C stops.", flush=True)
                    said = runner.process.stdout.readline()
            except KeyboardInterrupt:
                # It is asked first, so that each run winds down its own workers and simulators.
                with suppress(psutil.Error, subprocess.TimeoutExpired):
                    for program in psutil.Process(runner.process.pid).children():
                        program.send_signal(signal.SIGUSR1)
                    runner.process.wait(_STOP_SECONDS)
                raise
            cause = said.decode().strip() or f"Prefect's runner {describe_exit(runner.stop())}."
            raise LabelwiseError(
                f"{cause} Start `labelwise serve` again; the studies are unharmed."
            )


def _started_studies(folders: list[Path]) -> list[Study]:
    studies = [Study(folder) for folder in folders]
    if not studies:
        raise InputError("There is no study to serve. Name one that `labelwise run` has started.")
    for study in studies:
        settings = study.manifest().settings
        if not (settings.target and (settings.budget or settings.epsilon)):
            raise InputError(
                f"{study.path} has no target or no budget yet. Start it with "
                "`labelwise run STUDY --target NAME --budget N`, and then serve it."
            )
    return list({study.path.resolve(): study for study in studies}.values())


def _check_timing(every: float | None, cron: str | None) -> None:
    if every is not None and cron is not None:
        raise InputError("--every and --cron exclude each other. Give one of them.")
    if every is not None and not 1 <= every <= _LONGEST_SECONDS:
        raise InputError(
            f"--every is {every:g}, but should be from 1 second to 90 days. Give it in seconds, "
            "such as --every 600."
        )


def _check_cron(cron: str) -> None:
    from prefect.schedules import Cron

    try:
        Cron(cron)
        # Prefect accepts dates that never come, such as 30 February.
        if date := re.fullmatch(r"\S+ \S+ ([\d,-]+ [\w,-]+) \*", " ".join(cron.split())):
            CronSim(f"0 0 {date[1]} *", datetime.now())
    except (CronSimError, ValueError):
        raise InputError(
            f"--cron {cron!r} is not a schedule that ever comes due. Give minute, hour, day, month "
            "and weekday in quotes, such as --cron '0 7 * * 1-5'."
        ) from None


def _time_zone() -> str:
    """The machine's, as in a crontab. `serve` prints it, so that a wrong one is seen."""
    with suppress(LookupError, ValueError):
        return get_localzone_name() or "UTC"
    return "UTC"
