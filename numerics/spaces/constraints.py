"""Constraints between inputs, such as `plies * depth <= 12`.

The text is parsed into a tree, of which only the nodes listed here are understood. It is never
compiled or run.
"""

import ast
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from labelwise.numerics.arrays import Bools
from labelwise.numerics.errors import InputError, suggest
from labelwise.numerics.spaces.distributions import Choice, Distribution, Values

_LONGEST = 2000
# 0.1 + 0.2 is to equal 0.3.
_TOLERANCE = 1e-13
_TYPESET = str.maketrans(
    {"≤": "<=", "≥": ">=", "≠": "!=", "−": "-", "×": "*", "·": "*", "^": "**", "\n": " ", "\r": " "}
)
_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.Mod: np.mod,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
_FUNCTIONS: dict[str, Any] = {
    name: getattr(np, name) for name in ("abs", "sqrt", "exp", "log", "log10", "sin", "cos", "tan")
}
_EXTREMES: dict[str, Any] = {"min": np.minimum, "max": np.maximum}
# From whether the sides are equal, and the left one less the right one.
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Lt: lambda equal, gap: (gap < 0) & ~equal,
    ast.LtE: lambda equal, gap: (gap < 0) | equal,
    ast.Gt: lambda equal, gap: (gap > 0) & ~equal,
    ast.GtE: lambda equal, gap: (gap > 0) | equal,
    ast.Eq: lambda equal, gap: equal,
    ast.NotEq: lambda equal, gap: ~equal & ~np.isnan(gap),
}
_FORM = (
    "Compare arithmetic (+ - * / ^ %) of inputs and numbers with <, <=, >, >=, == or !=, as in "
    "'plies * depth <= 12'."
)


@dataclass(frozen=True)
class Constraint:
    text: str
    tree: ast.expr
    # The inputs by the names that stand for them in the tree.
    inputs: Mapping[str, tuple[str, Distribution]]

    def holds(self, columns: Mapping[str, Values]) -> Bools:
        """False where a side is undefined, such as the logarithm of a negative number."""
        with np.errstate(all="ignore"):
            truth = self._truth(self.tree, columns)
        return np.broadcast_to(truth, len(next(iter(columns.values()))))

    def _truth(self, node: ast.expr, columns: Mapping[str, Values]) -> Any:
        match node:
            case ast.BoolOp(op, parts):
                join = np.logical_and if isinstance(op, ast.And) else np.logical_or
                return reduce(join, (self._truth(part, columns) for part in parts))
            case ast.UnaryOp(ast.Not(), part):
                return np.logical_not(self._truth(part, columns))
            case ast.Compare(first, operators, others):
                pairs = zip([first, *others], operators, others, strict=False)
                return reduce(np.logical_and, (self._compare(*pair, columns) for pair in pairs))
        raise InputError(f"it is no comparison. {_FORM}")

    def _compare(
        self, left: ast.expr, operator: ast.cmpop, right: ast.expr, columns: Mapping[str, Values]
    ) -> Any:
        if type(operator) not in _COMPARISONS:
            raise InputError(f"its comparison is unknown. {_FORM}")
        if self._category(right) and not self._category(left):
            left, right = right, left
        if (category := self._category(left)) and isinstance(operator, ast.Eq | ast.NotEq):
            same = self._is_level(category, right, columns)
            return same if isinstance(operator, ast.Eq) else ~same
        first, second = self._number(left, columns), self._number(right, columns)
        equal = np.isclose(first, second, rtol=_TOLERANCE, atol=0)
        return _COMPARISONS[type(operator)](equal, first - second)

    def _category(self, node: ast.expr) -> tuple[str, Choice] | None:
        if isinstance(node, ast.Name) and node.id in self.inputs:
            name, law = self.inputs[node.id]
            if isinstance(law, Choice) and law.are_categories:
                return name, law
        return None

    def _is_level(
        self, category: tuple[str, Choice], other: ast.expr, columns: Mapping[str, Values]
    ) -> Any:
        name, law = category
        if second := self._category(other):
            places = np.array([law.place_of(value) for value in second[1].values])
            return columns[name] == places[columns[second[0]]]
        value = other.value if isinstance(other, ast.Constant) else ast.unparse(other)
        if isinstance(other, ast.Name):
            value = {"true": True, "false": False}.get(other.id, value)
        if (place := law.place_of(value)) < 0:
            raise InputError(f"{name!r} is never {value!r}. {suggest(str(value), law.levels)}")
        return columns[name] == place

    def _number(self, node: ast.expr, columns: Mapping[str, Values]) -> Any:
        def of(part: ast.expr) -> Any:
            return self._number(part, columns)

        if category := self._category(node):
            name, law = category
            raise InputError(
                f"{name!r} holds categories. Compare it with == or !=, as in "
                f'{name} == {law.levels[0]!r}, or make it "levels" if they are numbers.'
            )
        match node:
            case ast.Constant(int() | float() as number):
                return np.float64(number)
            case ast.Name(name) if name in self.inputs:
                return columns[self.inputs[name][0]].astype(np.float64, copy=False)
            case ast.Name("pi"):
                return np.float64(np.pi)
            case ast.Name(name):
                known = [name for name, _ in self.inputs.values()]
                raise InputError(f"{name!r} is no input. {suggest(name, known)}")
            case ast.Constant(str() as word):
                raise InputError(f"{word!r} is text. Write an input's name without quotes.")
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return _ARITHMETIC[type(op)](of(left), of(right))
            case ast.UnaryOp(op, part) if type(op) in _ARITHMETIC:
                return _ARITHMETIC[type(op)](of(part))
            case ast.Call(ast.Name(name), [part], []) if name in _FUNCTIONS:
                return _FUNCTIONS[name](of(part))
            case ast.Call(ast.Name(name), [_, _, *_] as parts, []) if name in _EXTREMES:
                return reduce(_EXTREMES[name], map(of, parts))
        functions = ", ".join([*_FUNCTIONS, *_EXTREMES])
        raise InputError(f"it holds more than arithmetic. {_FORM} The functions are {functions}.")


def parse_constraint(text: str, laws: Mapping[str, Distribution]) -> Constraint:
    """An input may have any name. One that could be misread goes in backticks."""
    aliases = {name: f"input_{place}_" for place, name in enumerate(laws)}
    bare = [name for name in laws if re.search(r"[^\W\d]", name)]
    names = "|".join(map(re.escape, sorted(bare, key=len, reverse=True))) or "(?!)"
    words = re.compile(
        rf"""("[^"]*"|'[^']*')|`([^`]*)`|(?<![\w.])({names})(?!\w)(\s*\()?|(.)""", re.S
    )

    def plain(word: re.Match[str]) -> str:
        quoted, ticked, name, call, other = word.groups()
        if ticked is not None and ticked not in aliases:
            raise InputError(f"{ticked!r} is no input. {suggest(ticked, laws)}")
        if quoted or (call and name in (*_FUNCTIONS, *_EXTREMES)):
            return word[0]
        if other == "#":  # Python's parser would drop the rest as a comment
            raise SyntaxError
        return other.translate(_TYPESET) if other else f" {aliases[ticked or name]} {call or ''}"

    try:
        if len(text) > _LONGEST:
            raise InputError(f"it has more than {_LONGEST:,} characters. Split it into several.")
        tree = ast.parse(words.sub(plain, text).strip(), mode="eval").body
        constraint = Constraint(text, tree, {aliases[name]: (name, laws[name]) for name in laws})
        # One row visits every node, and so finds whatever is not understood.
        constraint.holds({name: np.zeros(1, dtype=np.int64) for name in laws})
    except InputError as error:
        raise InputError(f"Cannot use the constraint {text[:200]!r}: {error}") from None
    except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError):
        raise InputError(f"Cannot read the constraint {text[:200]!r}. {_FORM}") from None
    return constraint
