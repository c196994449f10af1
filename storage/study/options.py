"""From options as given on the command line, in a TOML file or from Python, to settings."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from labelwise.numerics.errors import InputError, suggest
from labelwise.numerics.goals.question import parse_question
from labelwise.storage.kinds import curves_by_target
from labelwise.storage.kinds.classes import classes_by_target
from labelwise.storage.study.settings import (
    ALTERNATIVES,
    GOAL_OPTIONS,
    PATH_OPTIONS,
    Settings,
    as_texts,
    flag,
    is_remote,
)


def updated(settings: Settings | None, options: Mapping[str, Any]) -> Settings:
    """`options` over `settings`. None keeps a setting, and an empty string clears it."""
    given = {name: value for name, value in options.items() if value is not None}
    for name in given.keys() - Settings.model_fields.keys():
        raise InputError(f"There is no option {name!r}. {suggest(name, Settings.model_fields)}")
    values = overlaid(settings.model_dump() if settings else {}, given)
    values = {name: value for name, value in values.items() if not _is_blank(value)}
    if "target" not in values or not as_texts(values["target"]):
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
    goal = {name: as_texts(options.get(name, ())) for name in GOAL_OPTIONS}
    usable = {
        name: texts for name, texts in goal.items() if isinstance(texts, tuple) and any(texts)
    }
    classes, curve = classes_by_target(options.get("classes", ())), options.get("curve", ())
    others = [
        *(classes if isinstance(classes, dict) else ()),
        *curves_by_target(as_texts(curve or ())),
    ]
    named = [*_targets_read_in(options), *parse_question(**usable).targets, *others]
    return list(dict.fromkeys(filter(None, named)))


def _targets_read_in(options: Mapping[str, Any]) -> list[str]:
    return [text.partition("=")[0].strip() for text in as_texts(options.get("read") or ())]


def _is_blank(value: Any) -> bool:
    return isinstance(value, str | list | tuple) and value in ("", [""], ("",))


def overlaid(values: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """`given` over `values`, less those that it makes obsolete."""
    obsolete = {
        name
        for group in (*ALTERNATIVES, ("family", "basis"))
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
        decks = as_texts([decks] if isinstance(decks, os.PathLike) else decks)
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


def _explain(problem: Mapping[str, Any]) -> str:
    if not problem["loc"]:
        return str(problem["ctx"]["error"])
    expected = problem["msg"].removeprefix("Input should")
    return f"{flag(str(problem['loc'][0]))} is {problem['input']!r}, but should{expected}."
