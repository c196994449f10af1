"""Every public name, argument and flag. Run it to print the record of the installed code."""

import inspect
import json

from typer.main import get_command

import labelwise
from labelwise.cli import app


def _members(name, value):
    if not inspect.isclass(value):
        yield name, list(inspect.signature(value).parameters)
        return
    yield name, list(inspect.get_annotations(value))
    for member, inner in vars(value).items():
        if member == "__init__" or not member.startswith(("_", "set_")):
            arguments = inspect.signature(inner).parameters if inspect.isfunction(inner) else []
            yield f"{name}.{member}", list(arguments)


def surface():
    found = {}
    for name in (*labelwise.__all__, "LabelwiseClassifier", "LabelwiseRegressor"):
        found |= dict(_members(name, getattr(labelwise, name)))
    for name, command in get_command(app).commands.items():
        flags = [flag for each in command.params for flag in (*each.opts, *each.secondary_opts)]
        found[f"labelwise {name}"] = [flag for flag in flags if flag.startswith("-")]
    return {name: [each for each in parts if each[0] != "_"] for name, parts in found.items()}


if __name__ == "__main__":
    lines = [f" {json.dumps(name)}: {json.dumps(parts)}" for name, parts in surface().items()]
    print("{\n" + ",\n".join(lines) + "\n}")
