"""Every option of a study, as given on the command line, in a TOML file or from Python."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, BeforeValidator, Field, ValidationError, model_validator

from labelwise.numerics.errors import InputError, suggest
from labelwise.numerics.models.network import Activation

Family = Literal["auto", "linear", "polynomial", "network", "kernel"]
Sampler = Literal["auto", "bss", "pivotal", "leverage", "uniform"]

Names = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: (value,) if isinstance(value, str) else value)
]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=1)]

PATH_OPTIONS = ("pool", "inputs", "labels", "known", "store")
# Giving one of a group to a study that has another replaces it.
_ALTERNATIVES = (
    ("pool", "inputs"),
    ("budget", "epsilon"),
    ("labels", "oracle", "command"),
    ("workers", "scheduler"),
)


class Settings(BaseModel, frozen=True, extra="forbid"):
    pool: str | None = None
    inputs: str | None = None
    size: Count | None = None
    target: Names = ()
    id: str | None = None
    features: Names = ()
    ignore: Names = ()
    categorical: Names = ()
    numeric: Names = ()
    cost: str | None = None
    allowance: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None

    decimal: Literal[".", ","] | None = None
    separator: str | None = None
    header: bool | None = None
    sheet: str | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    encoding: str | None = None
    missing: Names = ()

    budget: Positive | None = None
    epsilon: Annotated[float, Field(gt=0, le=100)] | None = None
    target_error: Positive | None = None

    labels: str | None = None
    oracle: str | None = None
    command: str | None = None
    known: str | None = None
    parallel: Count | None = None
    timeout: Positive | None = None
    retries: Annotated[int, Field(ge=0)] = 1

    family: Family = "auto"
    degree: Count | None = None
    basis: str | None = None
    sampler: Sampler = "auto"
    rounds: Count | None = None
    activation: Activation = "swish"
    width: Annotated[int, Field(ge=1, le=4096)] | None = None
    strict: bool = False
    seed: Annotated[int, Field(ge=0)] = 0

    workers: Annotated[int, Field(ge=0)] | None = None
    scheduler: str | None = None
    store: str | None = None

    # Where --oracle and --basis are imported from, and where --command runs.
    workdir: str | None = None

    @property
    def fixed_family(self) -> bool:
        """Whether the fit is least squares in a basis that no label changes."""
        if self.family != "auto":
            return self.family in ("linear", "polynomial")
        return bool(self.basis or self.degree or self.epsilon or self.sampler == "bss")

    @property
    def family_shape(self) -> tuple[Activation, int | None]:
        """Outside the network family, --activation and --width shape the recovery alone."""
        return (self.activation, self.width) if self.family == "network" else ("swish", None)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for group in _ALTERNATIVES:
            given = [flag(name) for name in group if getattr(self, name)]
            if len(given) > 1:
                raise ValueError(f"{' and '.join(given)} exclude each other. Give one of them.")
        for broken, message in self._rules():
            if broken:
                raise ValueError(message)
        for name in (*PATH_OPTIONS, "scheduler"):
            _refuse_credentials(name, getattr(self, name))
        return self

    def _rules(self) -> list[tuple[object, str]]:
        shared = sorted(set(self.target) & set(self.features))
        return [
            (shared, f"{shared} cannot be both target and feature. Take it out of --features."),
            (len(set(self.target)) < len(self.target), "A --target is given twice. Give it once."),
            ("row_id" in self.target, "'row_id' names the rows. Give the target another name."),
            (self.size and self.pool, "--size is for a generated pool. Drop it, or use --inputs."),
            (
                self.budget and not self.cost and not float(self.budget).is_integer(),
                "--budget counts labels. Give a whole number, or name a --cost column.",
            ),
            (
                self.epsilon and (not self.fixed_family or self.sampler == "pivotal" or self.cost),
                "--epsilon is a guarantee for a linear or polynomial family, the bss, leverage "
                "or uniform sampler and no --cost. Use those, or give --budget.",
            ),
            (
                self.epsilon and (self.target_error or self.allowance),
                "--target-error and --allowance work within a budget. Give --budget.",
            ),
            (
                self.basis and (self.family != "auto" or self.degree),
                "--basis is a family of its own. Drop --family and --degree.",
            ),
            (
                self.degree
                and self.family in ("network", "kernel")
                and self.activation != "polynomial",
                f"The {self.family} family has no --degree. Drop it, or use --family polynomial.",
            ),
            (
                self.family == "linear" and (self.degree or 1) > 1,
                "The linear family has degree 1. Use --family polynomial for a higher --degree.",
            ),
        ]


def flag(option: str) -> str:
    return "--" + option.replace("_", "-")


def is_remote(location: str) -> bool:
    return bool(re.match(r"[a-z][a-z0-9+]*://", location))


def updated(settings: Settings | None, options: Mapping[str, Any]) -> Settings:
    """`options` over `settings`. None keeps a setting, and an empty string clears it."""
    given = {name: value for name, value in options.items() if value is not None}
    for name in given.keys() - Settings.model_fields.keys():
        raise InputError(f"There is no option {name!r}. {suggest(name, Settings.model_fields)}")
    values = overlaid(settings.model_dump() if settings else {}, given)
    try:
        return Settings(**{name: value for name, value in values.items() if value != ""})
    except ValidationError as error:
        raise InputError(" ".join(_explain(problem) for problem in error.errors())) from None


def overlaid(values: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """`given` over `values`, less those that it makes obsolete."""
    obsolete = {
        name
        for group in (*_ALTERNATIVES, ("family", "basis"))
        if given.keys() & group
        for name in group
    }
    if given.get("family", "polynomial") != "polynomial" or "basis" in given:
        obsolete.add("degree")
    return {name: value for name, value in values.items() if name not in obsolete} | dict(given)


def anchored(options: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Make paths absolute, so that a study can be continued from anywhere."""
    result = dict(options)
    for name in PATH_OPTIONS:
        value = result.get(name)
        if isinstance(value, str | os.PathLike) and value and not is_remote(str(value)):
            result[name] = os.path.normpath(folder.absolute() / Path(value).expanduser())
    if any(result.get(name) for name in ("oracle", "command", "basis")):
        result["workdir"] = str(folder.absolute())
    return result


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid UTF-8 TOML: {error}. Correct it.") from None


def read_options(path: Path) -> dict[str, Any]:
    """Options from a TOML file; its paths are relative to the file."""
    options = {name.replace("-", "_"): value for name, value in read_toml(path).items()}
    return anchored(options, path.parent)


def _refuse_credentials(option: str, location: str | None) -> None:
    if location and is_remote(location):
        parts = urlsplit(location)
        if (
            "@" in location.split("://", 1)[1].split("/")[0]
            or parts.query
            or ":" in (parts.netloc if parts.scheme == "s3" else "")
        ):
            raise ValueError(
                f"{flag(option)} seems to hold credentials, which would be stored in the study. "
                "Give the plain address, and set AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and "
                "AWS_ENDPOINT_URL in the environment."
            )


def _explain(problem: Mapping[str, Any]) -> str:
    if not problem["loc"]:
        return str(problem["ctx"]["error"])
    expected = problem["msg"].removeprefix("Input should")
    return f"{flag(str(problem['loc'][0]))} is {problem['input']!r}, but should{expected}."
