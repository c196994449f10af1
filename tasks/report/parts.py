"""What a report is made of. All text is plain, and the page escapes it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from labelwise.numerics.errors import LabelwiseError


class Headline(NamedTuple):
    """A large figure, a few words after it, and a paragraph below."""

    figure: str
    label: str
    text: str


class Table(NamedTuple):
    """Columns after the first `names` hold numbers. With no `header`, each row names itself."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    names: int = 1


class Bar(NamedTuple):
    """Spans are (from, to), as shares of the full width. `dark` lies over `pale`."""

    name: str
    text: str
    dark: tuple[float, float]
    pale: tuple[float, float] = (0, 0)
    interval: tuple[float, float] | None = None


@dataclass(frozen=True)
class Panel:
    """With no image, bars or table, the caption says why. A `fault` may be gone on the next try."""

    caption: str
    image: bytes | None = None
    # Names for the horizontal and the vertical axis, which the page sets as text.
    axes: tuple[str, str] | None = None
    # The names of the image's lines, in the order of their colours.
    legend: Sequence[str] = ()
    bars: Sequence[Bar] = ()
    table: Table | None = None
    is_wide: bool = False
    fault: bool = False


@dataclass(frozen=True)
class Section:
    """`panels` are by title. Small ones stand three or four to a row."""

    heading: str
    panels: Mapping[str, Panel]
    notes: Sequence[str] = field(default_factory=list)
    has_small_panels: bool = False


def attempt(makers: Mapping[str, Callable[[], Panel | None]]) -> dict[str, Panel]:
    """A missing or damaged file costs only the panels that need it."""
    panels = {}
    for title, make in makers.items():
        try:
            if panel := make():
                panels[title] = panel
        except (LabelwiseError, OSError) as error:
            panels[title] = Panel(str(error), fault=True)
    return panels
