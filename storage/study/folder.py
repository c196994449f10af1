"""A study folder: where its parts lie, who holds it, and the rounds it has asked for."""

import os
import socket
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, Field

from labelwise.numerics.errors import InputError, LabelwiseError
from labelwise.numerics.sampling.certificate import Certificate, Coefficients
from labelwise.storage.records import DamagedError, Tally, read_record, write_record
from labelwise.storage.study.hidden_layer import HiddenLayer
from labelwise.storage.study.ledger import Ledger
from labelwise.storage.study.settings import Settings, is_remote

State = Literal["running", "waiting", "interrupted", "failed", "done"]


class BusyError(LabelwiseError):
    """Another run holds the study."""


class Manifest(BaseModel):
    settings: Settings
    identity: str = Field(default_factory=lambda: uuid.uuid4().hex[:12])
    # Where the study was when its paths were recorded, to find files that moved along with it.
    home: str
    # The source that the stored pool was last checked against.
    pool_location: str | None = None
    # The pool's size when --allowance last raised the budget.
    granted_rows: int = 0
    # What shows that the pool is still the same, should its own record be lost.
    pool_fingerprints: list[str] = []


class LastRun(BaseModel):
    state: State
    error: str | None = None


class Holder(BaseModel):
    pid: int = Field(default_factory=os.getpid)
    host: str = Field(default_factory=socket.gethostname)
    time: str = Field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))


class Round(BaseModel):
    """One request for labels.

    `weights` estimates sums over the rows from `start` to `pool_rows`: each weight is the number
    of pool rows that its row stands for. It may name rows that were already labelled.
    """

    rows: list[int]
    row_ids: list[str]
    costs: list[float]
    weights: dict[int, float]
    start: int = 0
    pool_rows: int
    sampler: str
    # Names the family that the rows were chosen for, and all the settings behind the choice.
    family_key: str
    design_key: str
    coefficients: Coefficients | None = None
    caveat: str | None = None
    certificate: Certificate | None = None
    # The study's budget at the time; under --epsilon, the labels that it came to.
    budget: float
    epsilon: float | None = None
    # What later rounds are to bring the total spent up to.
    milestones: list[float] = []
    # The fit that chose these rows, with its label count and estimated RMSE by target.
    fit_key: str | None = None
    errors_before: dict[str, tuple[int, float]] = {}
    # For a round that certifies a network: the hidden layer that it was drawn for.
    hidden_layer: HiddenLayer | None = None

    def keeping(self, places: list[int]) -> "Round":
        """This round with only the rows at `places`, which then stand for the others too."""
        rows = [self.rows[place] for place in places]
        stretch = len(self.rows) / max(1, len(rows))
        return self.model_copy(
            update={
                "rows": rows,
                "row_ids": [self.row_ids[place] for place in places],
                "costs": [self.costs[place] for place in places],
                "weights": {row: self.weights[row] * stretch for row in rows},
                "coefficients": None,
                "caveat": "some chosen rows were withdrawn",
                "certificate": None,
                "epsilon": None,
            }
        )


class Withdrawn(BaseModel):
    """The rows, by id, that were asked for and then no longer wanted. Labels may still come."""

    rows: dict[str, int] = {}


class Study:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self.name = self.path.resolve().name
        self.ledger = Ledger(self.path / "ledger.jsonl")
        self.manifest_path = self.path / "study.json"
        self.pool_folder = self.path / "pool"
        self.scores_folder = self.path / "scores"
        self.fits_folder = self.path / "fits"
        self.model_path = self.path / "model.npz"
        self.sheet_path = self.path / "to-label.csv"
        self.sheets_seen_path = self.path / "sheets.json"
        self.report_path = self.path / "report.html"
        self._round_tally = Tally(self.path / "rounds.count")
        self._withdrawn_path = self.path / "withdrawn.json"
        self._holder_path = self.path / "run.holder"
        self._lock_path = self.path / "run.lock"

    def sheet_as(self, sheet_format: str) -> Path:
        return self.sheet_path.with_suffix(f".{sheet_format}")

    def exists(self) -> bool:
        return self.manifest_path.is_file()

    @staticmethod
    def parts() -> list[str]:
        """Every name that a study may write in its folder."""
        folders = ["pool", "scores", "fits", "rounds", "sheets", "runs", "jobs"]
        records = ["study.json", "pool.json", "state.json", "pinned.json", "withdrawn.json"]
        ledger = ["ledger.jsonl", "ledger.torn", "ledger.count", "rounds.count"]
        locks = ["page.lock", "run.lock", "run.holder", "ledger.lock"]
        sheets = ["to-label.csv", "to-label.xlsx", "sheets.json"]
        results = ["model.npz", "answer.json", "report.html"]
        return [*folders, *records, *ledger, *results, *sheets, *locks]

    def manifest(self) -> Manifest:
        manifest = read_record(self.manifest_path, Manifest) if self.exists() else None
        if manifest is None:
            raise InputError(
                f"{self.path} is not a study. Check the path, or start one with "
                "`labelwise run STUDY --pool FILE --target NAME --budget N`."
            )
        return manifest

    def save(self, manifest: Manifest) -> None:
        write_record(self.manifest_path, manifest)

    def locate(self, location: str) -> str:
        """A recorded path, or the same place relative to the study if both have moved."""
        home = self.manifest().home
        if is_remote(location) or home == str(self.path):
            return location
        moved = os.path.normpath(self.path / os.path.relpath(location, home))
        inside = Path(location).is_relative_to(home)
        return (
            moved if Path(moved).exists() and (inside or not Path(location).exists()) else location
        )

    def array_url(self, name: str) -> str:
        """Where a Zarr array of this study lies: in its folder, or under --store."""
        manifest = self.manifest()
        store = manifest.settings.store
        return f"{store.rstrip('/')}/{manifest.identity}/{name}" if store else str(self.path / name)

    def rounds(self) -> list[Round]:
        rounds: list[Round] = []
        while len(rounds) < self._round_count():
            path = self._round_path(len(rounds) + 1)
            if found := read_record(path, Round):
                rounds.append(found)
            elif len(rounds) < self._round_count() and not path.exists():
                raise DamagedError(
                    f"{path} is missing. Nothing was changed. Restore it from a backup. To go on "
                    "without it, delete rounds.count and any later round; their labels then "
                    "count as known before, and their part of the budget is spent again."
                )
        return rounds

    def save_round(self, number: int, request: Round | None) -> None:
        """None withdraws the round, which must be the last."""
        path = self._round_path(number)
        if before := read_record(path, Round):
            kept = set(request.rows if request else ())
            pairs = zip(before.row_ids, before.rows, strict=True)
            if dropped := {name: row for name, row in pairs if row not in kept}:
                write_record(self._withdrawn_path, Withdrawn(rows=self._withdrawn() | dropped))
        if request is None:
            self._round_tally.path.unlink(missing_ok=True)
            path.unlink()
        else:
            write_record(path, request)
        self._round_tally.write(self._round_count())

    def named_rows(self) -> dict[str, int]:
        """Every id under which a pool row was ever asked for or labelled."""
        named = self._withdrawn()
        for each in self.rounds():
            named.update(zip(each.row_ids, each.rows, strict=True))
        entries = self.ledger.read().entries
        return named | {entry.row_id: entry.row for entry in entries if entry.row is not None}

    def _withdrawn(self) -> dict[str, int]:
        return (read_record(self._withdrawn_path, Withdrawn) or Withdrawn()).rows

    def _round_count(self) -> int:
        names = (path.stem for path in self.path.glob("rounds/[0-9]*.json"))
        return max([self._round_tally.read(), *(int(name) for name in names if name.isdecimal())])

    def last_run(self) -> LastRun:
        """The lock, which dies with its process, is the truth about whether a run is going."""
        if self._holder_path.exists():
            if self._is_locked():
                return LastRun(state="running")
            if self._holder_path.exists():
                return LastRun(state="interrupted")
        return self.last_ending()

    def last_ending(self) -> LastRun:
        """How the last run ended, whether or not another is going."""
        with suppress(DamagedError):
            if recorded := read_record(self.path / "state.json", LastRun):
                return recorded
        return LastRun(state="interrupted")

    def mark(self, state: State, error: str | None = None) -> None:
        """Record how a run ended."""
        write_record(self.path / "state.json", LastRun(state=state, error=error))

    @contextmanager
    def hold(self) -> Iterator[None]:
        """Be the only run of this study."""
        lock = FileLock(self._lock_path)
        try:
            # `status` takes the lock for an instant, and an idle scheduled run for a second.
            lock.acquire(timeout=3)
        except Timeout:
            holder = read_record(self._holder_path, Holder)
            who = (
                f"process {holder.pid} on {holder.host}, since {holder.time}" if holder else "a run"
            )
            raise BusyError(
                f"{self.path} is held by {who}. Wait for it or stop it; `labelwise status` and "
                "`labelwise label` work meanwhile."
            ) from None
        try:
            if self._holder_path.exists():
                self.mark("interrupted")
                for unfinished in [*self.path.glob(".*.partial"), *self.path.glob("*/.*.partial")]:
                    unfinished.unlink()
            write_record(self._holder_path, Holder())
            yield
        finally:
            self._holder_path.unlink(missing_ok=True)
            lock.release()

    def _is_locked(self) -> bool:
        try:
            with FileLock(self._lock_path, timeout=0):
                return False
        except Timeout:
            return True
        except OSError:  # a read-only copy
            return False

    def _round_path(self, number: int) -> Path:
        return self.path / "rounds" / f"{number:04d}.json"
