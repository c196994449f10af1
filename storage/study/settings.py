"""Every option of a study, and the rules that they must meet together."""

import re
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from labelwise.numerics.errors import suggest
from labelwise.numerics.features.bounds import parse_bounds
from labelwise.numerics.features.censoring import parse_detection_limits
from labelwise.numerics.features.target_scale import TargetScale
from labelwise.numerics.goals.question import Question, parse_question
from labelwise.numerics.models.network import Activation
from labelwise.storage.kinds import Kinds, kinds_of
from labelwise.storage.kinds.classes import ClassValue, classes_by_target
from labelwise.storage.study.kind_rules import check_kinds

Family = Literal["auto", "linear", "polynomial", "network", "kernel"]
Sampler = Literal["auto", "bss", "pivotal", "leverage", "uniform"]


def as_texts(value: Any) -> Any:
    """One name or number, or any collection of them, such as a data frame's columns."""
    if isinstance(value, str | Real) and not isinstance(value, bool):
        value = [value]
    return tuple(map(str, value)) if isinstance(value, Iterable) else value


def _as_bounds(value: Any) -> Any:
    """From Python and TOML, bounds may also be a pair of ends, or such pairs by name."""

    def is_pair(ends: Any) -> bool:
        is_two = isinstance(ends, list | tuple) and len(ends) == 2
        return is_two and all(end is None or isinstance(end, Real) for end in ends)

    def written(ends: Any) -> str:
        if not is_pair(ends):
            return str(ends)
        return "..".join("" if end is None else repr(float(end)) for end in ends)

    if isinstance(value, Mapping):
        return [f"{name}={written(ends)}" for name, ends in value.items()]
    return as_texts(written(value) if is_pair(value) else value)


Names = Annotated[tuple[str, ...], BeforeValidator(as_texts)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=1)]

PATH_OPTIONS = ("pool", "inputs", "labels", "known", "store")
# Giving one of a group to a study that has another replaces it.
ALTERNATIVES = (
    ("pool", "inputs"),
    ("budget", "epsilon"),
    ("labels", "oracle", "command"),
    ("workers", "scheduler"),
    ("rounds", "batch"),
)
GOAL_OPTIONS = ("maximize", "minimize", "require", "find")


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

    bounds: Annotated[tuple[str, ...], BeforeValidator(_as_bounds)] = ()
    log: Names = ()
    classes: Annotated[dict[str, tuple[ClassValue, ...]], BeforeValidator(classes_by_target)] = {}
    curve: Names = ()

    maximize: Names = ()
    minimize: Names = ()
    require: Names = ()
    find: Names = ()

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

    template: Names = ()
    read: Names = ()
    submit: Literal["slurm"] | None = None
    submit_options: Names = ()

    show: Names = ()
    sheet_format: Literal["csv", "xlsx"] = "csv"
    detection_limit: Annotated[tuple[str, ...], BeforeValidator(_as_bounds)] = ()

    family: Family = "auto"
    degree: Count | None = None
    basis: str | None = None
    sampler: Sampler = "auto"
    rounds: Count | None = None
    batch: Count | None = None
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
    def certifies_network(self) -> bool:
        """Whether a hidden layer is learned first, and a last round certifies the outer layer."""
        is_asked = self.family == "network" and (self.epsilon or self.sampler == "bss")
        return bool(is_asked and self.rounds != 1 and not (self.strict or self.target_error))

    @property
    def family_shape(self) -> tuple[Activation, int | None]:
        """Outside the network family, --activation and --width shape the recovery alone."""
        return (self.activation, self.width) if self.family == "network" else ("swish", None)

    @property
    def question(self) -> Question:
        goal = {name: getattr(self, name) for name in GOAL_OPTIONS}
        return parse_question(**goal, targets=self.target or None)

    @property
    def has_goal(self) -> bool:
        """Whether it asks for something other than a low error everywhere."""
        return bool(self.maximize or self.minimize or self.find)

    @property
    def kinds(self) -> Kinds:
        numeric = [*self.question.targets, *scaled_targets_in(vars(self))]
        return kinds_of(self.target, self.classes, self.curve, numeric)

    @property
    def detection_limits(self) -> dict[str, float]:
        return parse_detection_limits(self.detection_limit, self.target)

    def scale_of(self, target: str) -> TargetScale:
        """What the user has said that a target can be."""
        ends = parse_bounds(self.bounds, self.target).get(target, ())
        return TargetScale(*ends, log=target in self.log)  # type: ignore[misc]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for group in ALTERNATIVES:
            given = [flag(name) for name in group if getattr(self, name)]
            if len(given) > 1:
                raise ValueError(f"{' and '.join(given)} exclude each other. Give one of them.")
        self._check_targets()
        parse_detection_limits(self.detection_limit, self.target)
        for broken, message in self._rules():
            if broken:
                raise ValueError(message)
        for name in (*PATH_OPTIONS, "scheduler"):
            _refuse_credentials(name, getattr(self, name))
        return self

    def _check_targets(self) -> None:
        named = self.question.targets
        if not self.target and named:
            raise ValueError(
                f"The simulator's answer could hold {' and '.join(map(repr, named))} in any "
                "order. Give --target for each, in the order in which it returns them."
            )
        check_kinds(self.kinds, vars(self), named, scaled_targets_in(vars(self)))
        for name in self.log if self.target else ():
            if name not in self.target:
                raise ValueError(f"--log {name!r} names no target. {suggest(name, self.target)}")
        for name in self.target:
            if (scale := self.scale_of(name)).log and scale.high <= 0:
                raise ValueError(f"--log needs a positive {name!r}. Correct its --bounds.")

    def _rules(self) -> list[tuple[object, str]]:
        shared = sorted(set(self.target) & set(self.features))
        return [
            (shared, f"{shared} cannot be both target and feature. Take it out of --features."),
            (len(set(self.target)) < len(self.target), "A --target is given twice. Give it once."),
            ("row_id" in self.target, "'row_id' names the rows. Give the target another name."),
            (
                (self.template or self.read or self.submit) and not self.command,
                "--template, --read and --submit need a program to run. Give --command.",
            ),
            (self.size and self.pool, "--size is for a generated pool. Drop it, or use --inputs."),
            (
                self.budget and not self.cost and not float(self.budget).is_integer(),
                "--budget counts labels. Give a whole number, or name a --cost column.",
            ),
            (
                self.epsilon
                and (self.family == "kernel" or self.sampler == "pivotal" or self.cost),
                "--epsilon is a guarantee for a linear, polynomial or network family, the bss, "
                "leverage or uniform sampler and no --cost. Use those, or give --budget.",
            ),
            (
                self.epsilon and self.family == "network" and (self.rounds == 1 or self.strict),
                "A network's guarantee needs labels to learn its hidden layer from, and then a "
                "round to fit its outer layer. Use `run` or `learn`, with no --strict and no "
                "--rounds 1.",
            ),
            (
                self.epsilon and (self.target_error or self.allowance),
                "--target-error and --allowance work within a budget. Give --budget.",
            ),
            (
                self.has_goal and (self.epsilon or self.target_error),
                "--epsilon and --target-error are about the error over the whole pool, and this "
                "study has another goal. Give --budget, or clear the goal, as with --maximize ''.",
            ),
            (
                self.has_goal and self.sampler not in ("auto", "uniform"),
                f"The {self.sampler} sampler seeks a low error everywhere, and this study has "
                "another goal. Drop --sampler, or clear the goal, as with --maximize ''.",
            ),
            (
                self.epsilon and self.batch,
                "--epsilon decides how many labels go out. Drop --batch, or give --budget.",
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


def scaled_targets_in(options: Mapping[str, Any]) -> list[str]:
    """The targets that `bounds` and `log` name."""
    bounds, log = _as_bounds(options.get("bounds") or ()), as_texts(options.get("log") or ())
    names = [text.rpartition("=")[0].strip() for text in bounds if "=" in text]
    return list(dict.fromkeys([*names, *(log if isinstance(log, tuple) else ())]))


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
