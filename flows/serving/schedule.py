"""`labelwise serve`: a server with its dashboard, and one scheduled deployment for each study."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING
from zoneinfo import available_timezones

from labelwise.flows.hosting.environment import configure_prefect, configured_api_url
from labelwise.flows.hosting.server import lasting_server
from labelwise.numerics.errors import InputError
from labelwise.storage.study.folder import Study

if TYPE_CHECKING:
    from prefect.schedules import Schedule

DEFAULT_SECONDS = 300.0
_LONGEST_SECONDS = 90 * 86400  # Prefect schedules no further than 100 days ahead


def serve_studies(
    studies: list[Path], *, every: float | None, cron: str | None, port: int | None
) -> None:
    """Run the studies on a schedule until Ctrl-C or SIGTERM."""
    served = _started_studies(studies)
    _check_timing(every, cron)
    with suppress(KeyboardInterrupt):
        configure_prefect()
        seconds, own_server = every or DEFAULT_SECONDS, configured_api_url() is None
        on_cron = None if cron is None else _cron_schedule(cron)
        with lasting_server(port) as api:
            from prefect.schedules import Interval

            from labelwise.flows.serving.dispatch import dispatching

            schedule = on_cron or Interval(seconds)
            with dispatching(served, schedule, own_server=own_server) as dispatcher:
                when = f"at {cron} ({on_cron.timezone})" if on_cron else f"every {seconds:g} s"
                names = ", ".join(study.name for study in served)
                print(f"Dashboard: {api.dashboard_url}")
                print(f"Running {names} {when}. Ctrl-C stops.", flush=True)
                dispatcher.run()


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


def _cron_schedule(cron: str) -> "Schedule":
    """In this machine's time zone, as in a crontab."""
    from prefect.schedules import Cron
    from prefect.server.schemas.schedules import CronSchedule

    try:
        asyncio.run(CronSchedule(cron=cron).get_dates(n=1))[0]
        return Cron(cron, timezone=_time_zone())
    except (IndexError, ValueError):
        raise InputError(
            f"--cron {cron!r} is not a schedule that ever comes due. Give minute, hour, day, month "
            "and weekday in quotes, such as --cron '0 7 * * 1-5'."
        ) from None


def _time_zone() -> str:
    named = os.environ.get("TZ") or str(Path("/etc/localtime").resolve())
    zone = named.lstrip(":").rpartition("zoneinfo/")[2]
    return zone if zone in available_timezones() else "UTC"
