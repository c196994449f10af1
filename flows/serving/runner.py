"""The program in which Prefect's runners start the scheduled runs. `schedule.py` guards it.

    python -m labelwise.flows.serving.runner own|users SECONDS CRON TIME_ZONE STUDY...

It prints "ready", and later the reason if it cannot go on. SIGUSR1 asks it to stop.
"""

import asyncio
import copyreg
import os
import pkgutil
import signal
import sys
from contextlib import suppress

import httpx
from prefect.client.orchestration import get_client
from prefect.runner import Runner
from prefect.schedules import Cron, Interval
from prefect.types.entrypoint import EntrypointType

from labelwise.flows.dashboard.artifacts import study_key
from labelwise.flows.dashboard.runs import printable
from labelwise.flows.serving.history import TAG, History, pause_abandoned
from labelwise.flows.study import study_flow
from labelwise.storage.study.folder import Study

_TURN_SECONDS = 2.0  # the runners poll in turn, so that many studies do not all start at once
_CANCEL_SECONDS = 10.0


async def _serve(server: str, seconds: str, cron: str, zone: str, *folders: str) -> str:
    stopping, client = asyncio.Event(), get_client(sync_client=True)
    studies, runners, histories = [Study(folder) for folder in folders], [], []
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, stopping.set)
    try:
        if server == "own":
            pause_abandoned(client)
        for study in studies:
            # One for each study, since a deployment's concurrency limit outlives a killed run.
            poll = _TURN_SECONDS * len(studies) - 1
            runner = Runner(
                limit=1, query_seconds=poll, prefetch_seconds=0, pause_on_shutdown=False
            )
            deployment = await runner.aadd_flow(
                study_flow,
                name=study_key(study),
                schedule=Cron(cron, timezone=zone) if cron else Interval(float(seconds)),
                parameters={"study": printable(str(study.path))},
                tags=[TAG],
                entrypoint_type=EntrypointType.MODULE_PATH,
            )
            runners.append(runner)
            histories.append(History(client, study, deployment))
            if not cron:
                client.create_flow_run_from_deployment(deployment, name=printable(study.name))
    except httpx.HTTPError as error:
        return (
            f"Prefect's API did not take the deployments ({type(error).__name__}). Check the "
            "server's log, and that you may create deployments there."
        )
    print("ready", file=owner)
    tasks = [asyncio.create_task(_run(runner, turn)) for turn, runner in enumerate(runners)]
    away = False
    while not stopping.is_set():
        try:
            for history in histories:
                for line in await asyncio.to_thread(history.update):
                    print(line, file=console)
            away = False
        except httpx.HTTPError as error:
            if not away:
                print(
                    f"Note: Prefect's API does not answer ({type(error).__name__}).", file=console
                )
            away, busy = True, any(study.last_run().state == "running" for study in studies)
            if server == "own" and isinstance(error, httpx.ConnectError) and not busy:
                return "Prefect's server has stopped."
        with suppress(TimeoutError):
            await asyncio.wait_for(stopping.wait(), len(studies))
    tasks += (stops := [asyncio.create_task(runner.astop()) for runner in runners])
    await asyncio.wait(stops, timeout=_CANCEL_SECONDS)
    with suppress(httpx.HTTPError):
        for history in histories:
            history.close()
    return ""


async def _run(runner: Runner, turn: int) -> None:
    """A runner whose API is away lets its run finish, and then gives up."""
    await asyncio.sleep(turn * _TURN_SECONDS)
    while True:
        with suppress(Exception):
            return await runner.start()
        await asyncio.sleep(_TURN_SECONDS)


if __name__ == "__main__":
    # The runs inherit the standard streams, and their progress belongs in the dashboard.
    owner, console = (os.fdopen(os.dup(fd), "w", 1, errors="backslashreplace") for fd in (1, 2))
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    # A runner pickles its flow for each run. Sent by name, it need not be picklable itself.
    by_name = pkgutil.resolve_name, ("labelwise.flows.study:study_flow",)
    copyreg.pickle(type(study_flow), lambda _: by_name)
    print(asyncio.new_event_loop().run_until_complete(_serve(*sys.argv[1:])), file=owner)
    os._exit(0)  # the guard ends what is left
