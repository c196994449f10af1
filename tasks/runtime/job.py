"""All that one run of a study has. The stages hand each function the parts that it uses."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from labelwise.numerics.arrays import Ints, RowFunction
from labelwise.numerics.errors import InputError
from labelwise.storage.study.folder import Study
from labelwise.storage.study.settings import Settings, flag, is_remote
from labelwise.storage.tables import ReadOptions
from labelwise.tasks.runtime.compute import Compute
from labelwise.tasks.runtime.monitor import Monitor
from labelwise.tasks.runtime.workspace import Workspace


@dataclass(frozen=True)
class InMemory:
    """What a Python caller hands over in place of paths and references."""

    pool: Any = None
    oracle: Callable[[Ints], Any] | None = None
    basis: RowFunction | None = None
    # If not, the oracle's first answer shows how many targets there are.
    targets_named: bool = True
    waits_for_queue: bool = False


@dataclass
class Job:
    study: Study
    settings: Settings
    compute: Compute
    monitor: Monitor
    given: InMemory = field(default_factory=InMemory)

    @property
    def workspace(self) -> Workspace:
        return Workspace(self.study, self.compute, self.monitor)

    @property
    def workdir(self) -> str:
        return self.study.locate(self.settings.workdir or str(Path.cwd()))

    @property
    def pool_is_away(self) -> bool:
        """Whether the source that the stored pool came from is no longer at hand."""
        location = self.settings.pool or self.settings.inputs
        if self.given.pool is not None or location is None:
            return self.given.pool is None
        is_same = self.study.manifest().pool_location == location and not is_remote(location)
        return is_same and not Path(self.study.locate(location)).exists()

    def settle(self, *, granted_rows: int | None = None, **decided: Any) -> None:
        """Keep a choice that a stage made, so that later runs make the same one."""
        self.settings = self.settings.model_copy(update=decided)
        manifest = self.study.manifest()
        manifest.settings = self.settings
        manifest.granted_rows = granted_rows or manifest.granted_rows
        self.study.save(manifest)


def read_options(settings: Settings) -> ReadOptions:
    try:
        return ReadOptions(**settings.model_dump(include=set(ReadOptions.model_fields)))
    except ValidationError as error:
        problem = error.errors()[0]
        remedy = problem["msg"].removeprefix("Value error, ")
        option = flag(str(problem["loc"][0]))
        raise InputError(f"{option} cannot be {problem['input']!r}: {remedy}.") from None
