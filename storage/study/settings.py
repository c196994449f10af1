"""Every option of a study, as given on the command line, in a TOML file or from Python."""

import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, BeforeValidator, Field, ValidationError, model_validator

from labelwise.numerics.errors import InputError, suggest
from labelwise.numerics.features.bounds import parse_bounds
from labelwise.numerics.features.censoring import parse_detection_limits
from labelwise.numerics.features.target_scale import TargetScale
from labelwise.numerics.goals.question import Question, parse_question
from labelwise.numerics.models.network import Activation
from labelwise.storage.kinds import Kinds, curves_by_target, kinds_of
from labelwise.storage.kinds.classes import ClassValue, classes_by_target
from labelwise.storage.study.kind_rules import check_kinds

Family = Literal["auto", "linear", "polynomial", "network", "kernel"]
Sampler = Literal["auto", "bss", "pivotal", "leverage", "uniform"]


def _as_texts(value: Any) -> Any:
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
    return _as_texts(written(value) if is_pair(value) else value)


Names = Annotated[tuple[str, ...], BeforeValidator(_as_texts)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=1)]

PATH_OPTIONS = ("pool", "inputs", "labels", "known", "store")
# Giving one of a group to a study that has another replaces it.
_ALTERNATIVES = (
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
        for group in _ALTERNATIVES:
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


def updated(settings: Settings | None, options: Mapping[str, Any]) -> Settings:
    """`options` over `settings`. None keeps a setting, and an empty string clears it."""
    given = {name: value for name, value in options.items() if value is not None}
    for name in given.keys() - Settings.model_fields.keys():
        raise InputError(f"There is no option {name!r}. {suggest(name, Settings.model_fields)}")
    values = overlaid(settings.model_dump() if settings else {}, given)
    values = {name: value for name, value in values.items() if not _is_blank(value)}
    if "target" not in values or not _as_texts(values["target"]):
        named, read = targets_named_in(values), _targets_read_in(values)
        # A simulator's numbers are matched by their order, which a goal does not give.
        is_clear = len({*named} - {*read}) <= 1 or not (
            values.get("command") or values.get("oracle")
        )
        values["target"] = named if is_clear else ()
    try:
        return Settings(**values)
    except ValidationError as error:
        raise InputError(" ".join(_explain(problem) for problem in error.errors())) from None


def targets_named_in(options: Mapping[str, Any]) -> list[str]:
    """The targets that --read, a goal, --classes or --curve names, which need no --target."""
    goal = {name: _as_texts(options.get(name, ())) for name in GOAL_OPTIONS}
    usable = {
        name: texts for name, texts in goal.items() if isinstance(texts, tuple) and any(texts)
    }
    classes, curve = classes_by_target(options.get("classes", ())), options.get("curve", ())
    others = [
        *(classes if isinstance(classes, dict) else ()),
        *curves_by_target(_as_texts(curve or ())),
    ]
    named = [*_targets_read_in(options), *parse_question(**usable).targets, *others]
    return list(dict.fromkeys(filter(None, named)))


def _targets_read_in(options: Mapping[str, Any]) -> list[str]:
    return [text.partition("=")[0].strip() for text in _as_texts(options.get("read") or ())]


def scaled_targets_in(options: Mapping[str, Any]) -> list[str]:
    """The targets that `bounds` and `log` name."""
    bounds, log = _as_bounds(options.get("bounds") or ()), _as_texts(options.get("log") or ())
    names = [text.rpartition("=")[0].strip() for text in bounds if "=" in text]
    return list(dict.fromkeys([*names, *(log if isinstance(log, tuple) else ())]))


def _is_blank(value: Any) -> bool:
    return isinstance(value, str | list | tuple) and value in ("", [""], ("",))


def overlaid(values: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """`given` over `values`, less those that it makes obsolete."""
    obsolete = {
        name
        for group in (*_ALTERNATIVES, ("family", "basis"))
        if given.keys() & group
        for name in group
    }
    if given.keys() & {"labels", "oracle"} or _is_blank(given.get("command")):
        obsolete |= {"template", "read", "submit"}
    if given.get("family", "polynomial") != "polynomial" or "basis" in given:
        obsolete.add("degree")
    goal = {name for name in ("maximize", "minimize", "find") if name in given}
    if asked := {name for name in goal if not _is_blank(given[name])}:
        obsolete |= {"maximize", "minimize", "find", "target_error"}
        obsolete |= {"require"} if "find" in asked else set()
        obsolete |= {"sampler"} if values.get("sampler") != "uniform" else set()
    elif not any(values.get(name) for name in {"maximize", "minimize"} - goal):
        obsolete |= {"require"} if goal else set()
    return {name: value for name, value in values.items() if name not in obsolete} | dict(given)


def anchored(options: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Make paths absolute, so that a study can be continued from anywhere."""
    result = dict(options)
    for name in PATH_OPTIONS:
        value = result.get(name)
        if isinstance(value, str | os.PathLike) and value and not is_remote(str(value)):
            result[name] = os.path.normpath(folder.absolute() / Path(value).expanduser())
    if (decks := result.get("template")) and not _is_blank(decks):
        decks = _as_texts([decks] if isinstance(decks, os.PathLike) else decks)
        result["template"] = [anchored({"pool": deck}, folder)["pool"] for deck in decks]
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
