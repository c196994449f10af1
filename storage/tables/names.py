"""Finding columns by a name as it was retyped, or by a pattern such as e*."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from labelwise.storage.tables.values.cells import fold, tidy


class ColumnIndex:
    """Finds a column whatever its spacing and, where that leaves no doubt, its case and _ signs."""

    def __init__(self, columns: Sequence[str]) -> None:
        self._exact = dict.fromkeys(columns)
        self._folded: dict[str, list[str]] = {}
        for column in columns:
            self._folded.setdefault(fold(column), []).append(column)

    def get(self, name: str) -> str | None:
        if name in self._exact:
            return name
        if tidy(name) in self._exact:
            return tidy(name)
        # A header that is a comment may be named with the comment's sign.
        alike = self._folded.get(fold(name)) or self._folded.get(fold(name.removeprefix("% ")), [])
        return alike[0] if len(alike) == 1 else None

    def matching(self, pattern: str) -> list[str]:
        """The column of that name if there is one, or else those that fit it as a shell pattern."""
        if found := self.get(pattern):
            return [found]
        # Brackets may be a range, as in x[1-3], or part of the names, as in * [mm].
        for each in (pattern, pattern.replace("[", "[[]")):
            for spelled in (str, str.casefold):
                if fitting := [c for c in self._exact if fnmatchcase(spelled(c), spelled(each))]:
                    return fitting
        return []
