"""The process that holds a user's oracle and calls it, one row at a time.

Its standard input is a socket that carries one JSON object a line, both ways: first the set-up,
then a row for each call. Every reply has `labels` or `error`. What the oracle prints goes
elsewhere, so it cannot be taken for a reply.
"""

import inspect
import json
import os
import socket
import traceback
from collections.abc import Callable, Collection, Sequence
from typing import Any

from labelwise.numerics.errors import InputError, suggest
from labelwise.storage.kinds import Kinds, kinds_from_json
from labelwise.tasks.labels.calls.answers import CallFailed, labels_from_answer
from labelwise.tasks.runtime.functions import load_function

RowCall = Callable[[int, dict[str, Any]], Any]
"""Takes a row's pool position and its values, `row_id` among them."""


def adapt(function: Callable[..., Any], reference: str, columns: Collection[str]) -> RowCall:
    """Decide from an oracle's parameters what it is given."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        raise InputError(
            f"The parameters of {reference} cannot be read. Wrap it in a Python function."
        ) from None
    known = [*columns, "row_id"]
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    required = [p for p in named if p.default is p.empty]
    takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters)
    takes_columns = takes_all or any(p.name in known for p in named)
    leading = required or ([] if takes_columns else named[:1])

    if [p.name for p in named] == ["rows"] and "rows" in known and not takes_all:
        raise InputError(
            f"The parameter 'rows' of {reference} could mean pool positions or the column 'rows'. "
            "Name it 'row' to get a dict of the row's values."
        )
    if len(leading) == 1 and leading[0].name not in known:
        return _with_whole_row(function, leading[0])
    for parameter in required:
        if parameter.name not in known:
            raise InputError(
                f"The parameter {parameter.name!r} of {reference} fits no column. "
                f"{suggest(parameter.name, known)} A single parameter would get the row as a dict."
            )
    if not takes_columns:
        raise InputError(
            f"{reference} has no parameter for the row. Name its parameters after columns, or give "
            "it a single one, which gets the row as a dict."
        )
    return _with_columns(function, named, takes_all=takes_all)


def _with_whole_row(function: Callable[..., Any], parameter: inspect.Parameter) -> RowCall:
    def call(argument: Any) -> Any:
        if parameter.kind is parameter.KEYWORD_ONLY:
            return function(**{parameter.name: argument})
        return function(argument)

    if parameter.name != "rows":
        return lambda _, values: call(values)
    import numpy as np  # only this form needs it, and every slot would pay for the import

    return lambda row, _: call(np.array([row], dtype=np.int64))


def _with_columns(
    function: Callable[..., Any], named: Sequence[inspect.Parameter], *, takes_all: bool
) -> RowCall:
    by_position = [p for p in named if p.kind is p.POSITIONAL_ONLY]
    by_name = {p.name for p in named}

    def call(_: int, values: dict[str, Any]) -> Any:
        leading = [values.pop(p.name, p.default) for p in by_position]
        return function(*leading, **{k: v for k, v in values.items() if takes_all or k in by_name})

    return call


def _reply(call: RowCall, request: dict[str, Any], kinds: Kinds) -> dict[str, Any]:
    try:
        answer = call(request["row"], request["values"])
        if inspect.iscoroutine(answer):
            import asyncio

            answer = asyncio.run(answer)
        return {"labels": labels_from_answer(answer, kinds)}
    except CallFailed as failure:
        return {"error": f"the oracle's answer {failure}"}
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        users = traceback.format_list([frame for frame in frames if frame.filename != __file__])
        summary = f"{type(error).__name__}: {error}"[:1000]
        return {"error": f"the oracle raised {summary}\n{''.join(users)[-2000:].rstrip()}"}


def main() -> None:
    # A duplicate is not inherited by the programs that the oracle starts.
    channel = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def send(reply: dict[str, Any]) -> None:
        channel.sendall(json.dumps(reply).encode() + b"\n")

    messages = map(json.loads, channel.makefile("rb"))
    setup = next(messages)
    try:
        function = load_function(setup["oracle"], setup["workdir"])
        call = adapt(function, setup["oracle"], setup["columns"])
    except InputError as error:
        send({"error": str(error)})
        return
    send({"labels": {}})
    for request in messages:
        send(_reply(call, request, kinds_from_json(setup["kinds"])))


if __name__ == "__main__":
    main()
