"""Small pools, and ways to run studies on them."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import warm_start

from labelwise.storage.study.folder import Study
from labelwise.storage.study.options import anchored
from labelwise.tasks.pipeline.direct import run_stages
from labelwise.tasks.pipeline.preflight import preflight
from labelwise.tasks.pipeline.stages import Stages
from labelwise.tasks.progress.status import status_of
from labelwise.tasks.runtime.compute import computing
from labelwise.tasks.runtime.job import InMemory, Job
from labelwise.tasks.runtime.monitor import Monitor
from labelwise.tasks.runtime.session import running

ROOT = Path(__file__).parents[1]
LABELWISE = [sys.executable, "-m", "labelwise"]


def truth(frame):
    return 1 + 2 * frame["a"] - frame["b"] ** 2 + 0.5 * (frame["kind"] == "red")


def make_pool(rows=600, seed=0, noise=0.05):
    """Two numbers, a category and the target y."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "a": rng.normal(size=rows).round(5),
            "b": rng.uniform(-2, 2, rows).round(5),
            "kind": rng.choice(["red", "green", "blue"], rows),
        }
    )
    return frame.assign(y=(truth(frame) + noise * rng.normal(size=rows)).round(6))


def save(frame, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    frame.to_parquet(path) if path.suffix == ".parquet" else frame.to_csv(path, index=False)
    return path


@dataclass
class Recorder(Monitor):
    """`work` lists the progress bars, and so the work that was really done."""

    work: list = field(default_factory=list)
    notices: list = field(default_factory=list)
    events: list = field(default_factory=list)

    def bar(self, label, total):
        self.work.append(label)
        return super().bar(label, total)

    def notice(self, text):
        self.notices.append(text)

    def event(self, kind, **details):
        self.events.append((kind, details))


@contextmanager
def stages_of(folder, given=None, **options):
    study, options = Study(folder), anchored({"target": "y", **options}, Path(folder).parent)
    with running(study, options) as settings, computing() as compute:
        yield Stages(Job(study, settings, compute, Recorder(), given or InMemory()))


def score_only(job):
    stages = Stages(job)
    stages.score_pool(stages.read_pool())
    return stages.scoring()


def run_study(folder, monitor=None, **options):
    """What `labelwise run` does, less Prefect's start-up and the report."""
    study = Study(folder)
    with (
        running(study, anchored(options, Path(folder).parent)) as settings,
        computing(workers=settings.workers, scheduler=settings.scheduler) as compute,
    ):
        job = Job(study, settings, compute, monitor or Recorder())
        preflight(job)
        study.mark(run_stages(job))
    return status_of(study)


def command_line(*arguments, expect=0, cwd=".", env=None):
    """Run the real program. Tests that use `run` or `demo` need the prefect_server fixture.

    It starts afresh if it is given an `env`, and otherwise with its imports done.
    """
    if env:
        command = [*LABELWISE, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=env)
    else:
        with tempfile.TemporaryDirectory() as folder:
            streams = Path(folder, "out"), Path(folder, "err")
            process = warm_start.start(*arguments, cwd=cwd, streams=streams)
            process.join(600)
            texts = (stream.read_text() for stream in streams)
            done = subprocess.CompletedProcess(arguments, process.exitcode, *texts)
    assert done.returncode == expect, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def run_script(script, cwd):
    """Run a guide's shell script, with `command_line` for its labelwise commands."""
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    said = ""
    for part in re.split(r"^(labelwise .*)", script.replace("\\\n", ""), flags=re.MULTILINE):
        if part.startswith("labelwise "):
            done = command_line(*shlex.split(part, comments=True)[1:], cwd=cwd)
            said += done.stdout + done.stderr
        else:
            subprocess.run(["sh", "-ec", part], cwd=cwd, env=environment, check=True)
    return said


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result
