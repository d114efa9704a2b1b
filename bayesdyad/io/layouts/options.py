"""The options of `read`, matched to a sheet's columns and used up one by one."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.data.assemble import collect_shared_options
from bayesdyad.data.conventions import CATEGORY_MARK, TIME_HEADER, WEIGHT_HEADER
from bayesdyad.data.features import plain_index
from bayesdyad.data.source import Source, as_names, is_name
from bayesdyad.data.weights import could_be_expansion_weights
from bayesdyad.errors import DataError, listing, show
from bayesdyad.io.known_headers import COUNT_HEADERS, RESPONDENT_HEADERS, ROLES
from bayesdyad.io.notes import note
from bayesdyad.io.sheet import Sheet, key

_FEATURE_OPTIONS = ("context_features", "item_features", "dyad_features")
# What pandas, R and spreadsheets call a first column of row names.
_INDEX_HEADERS = ("column_1", "unnamed:_0", "index", "name")
_LISTED_COLUMNS = 20


def pop_choice(options: dict[str, Any], name: str, choices: Sequence[str]) -> str | None:
    """Use up an option whose value is one of a few words."""
    value = options.pop(name, None)
    if value is not None and not (isinstance(value, str) and value in choices):
        raise DataError(f"{name}= must be one of {listing(choices)}, not {show(value)}.")
    return value


def collect_column_keys(options: Mapping[str, Any], which: Iterable[str]) -> set[str]:
    """Return the columns that some options name, as `key` writes them."""
    values = [options.get(option) for option in which]
    listed = [value for value in values if isinstance(value, str | list | tuple)]
    return {key(name) for value in listed for name in as_names(value)}


class Reading:
    """A frame of converted columns being built for a constructor, and the arguments that go with it."""

    def __init__(self, sheet: Sheet, options: dict[str, Any]) -> None:
        self.sheet = sheet
        self.options = options
        self.frame = pd.DataFrame(index=sheet.cells.index)
        self.arguments: dict[str, Any] = {}
        # What each column was used for, and what the whole was read as.
        self.uses: dict[str, str] = {}
        self.layout = ""

    @property
    def free(self) -> list[str]:
        """The columns that have no use yet."""
        return [column for column in self.sheet.columns if column not in self.frame.columns and column not in self.uses]

    @property
    def unclaimed(self) -> list[str]:
        """The free columns that the user has not named as features either."""
        named = collect_column_keys(self.options, _FEATURE_OPTIONS)
        return [column for column in self.free if key(column) not in named]

    def called(self, names: Collection[str]) -> list[str]:
        return [column for column in self.unclaimed if key(column) in names]

    def detect(self, role: str) -> list[str]:
        """Return the free columns with the most telling header for a role."""
        columns = {column: key(column) for column in self.unclaimed}
        for group in ROLES[role]:
            if matches := [column for column, name in columns.items() if name in group]:
                return matches
        return []

    def has(self, *roles: str) -> bool:
        return all(role in self.options or self.detect(role) for role in roles)

    def find(self, role: str, *, required: bool = True) -> str | None:
        """Use up the column that an option names or a header shows. Passing None for the option means no column."""
        if role in self.options:
            name = self.options.pop(role)
            matches = [] if name is None else [self.sheet.find(name, role)]
        else:
            matches = self.detect(role)
        if len(matches) > 1:
            raise DataError(f"The {role} could be in any of the columns {listing(matches)}. Say which with {role}=.")
        if not matches and required:
            raise DataError(
                f"Say with {role}= which column holds the {role}; the file has {listing(self.sheet.columns, 12)}."
            )
        self.use(matches, role)
        return matches[0] if matches else None

    def column(self, role: str, convert: Callable[[str], Any], *, required: bool = True) -> str | None:
        column = self.find(role, required=required)
        return None if column is None else self.convert(column, convert, role)

    def convert(self, column: str, convert: Callable[[str], Any], role: str) -> str:
        if column not in self.frame.columns:
            self.frame[column] = convert(column)
        self.use([column], role)
        return column

    def columns(self, names: Any, argument: str, convert: Callable[[str], Any]) -> list[str]:
        return [self.convert(self._find_column(name, argument), convert, argument) for name in as_names(names)]

    def use(self, columns: Iterable[str], role: str) -> None:
        for column in columns:
            self.uses.setdefault(column, role.replace("_", " "))

    def keep(self, rows: Array) -> None:
        """Go on with only the flagged rows."""
        self.sheet = self.sheet.but(cells=self.sheet.cells[rows])
        self.frame = self.frame[rows].copy()

    def _find_column(self, name: Any, argument: str) -> str:
        """Find a column, which in a file from `to_csv` has its side in front of its name."""
        side = argument.removesuffix("_features").removesuffix("s")
        headers = (name, f"{side}:{name}", f"{side}:{name}{CATEGORY_MARK}")
        return self.sheet.find(next((header for header in headers if header in self.sheet.columns), name), argument)

    def features(self, side: str) -> None:
        """Pass on a table of features, or convert the columns named or marked as such."""
        argument = f"{side}_features"
        value = self.options.pop(argument, None)
        if isinstance(value, pd.DataFrame):
            self.arguments[argument] = value
        elif (
            names := self.columns(value, argument, self.sheet.feature)
            if value is not None
            else self._convert_prefixed_columns(side)
        ):
            self.arguments[argument] = names

    def _convert_prefixed_columns(self, side: str) -> list[str]:
        def convert(column: str) -> Any:
            if side == "group":
                return self.sheet.ids(column)
            if not column.endswith(CATEGORY_MARK):
                return self.sheet.feature(column)
            return self.sheet.text(column).astype(object).astype("category")

        role = "groups" if side == "group" else f"{side}_features"
        return [self.convert(column, convert, role) for column in self.free if column.startswith(f"{side}:")]

    def _read_weights(self, column: str) -> Array:
        """Parse the weights, and set their type from the header and the values unless the user has."""
        is_count = column == WEIGHT_HEADER or not COUNT_HEADERS.isdisjoint(key(column).split("_"))
        weights = self.sheet.numbers(column, "count" if is_count and column != WEIGHT_HEADER else "weight")
        if "weight_type" in self.arguments:
            return weights
        if is_count:
            self.arguments["weight_type"] = "frequency"
        elif (weights % 1 > 0).any() and weights[weights > 0].mean() > 1:
            note(f"{show(column)} holds sampling weights, which are rescaled to a mean of 1.")
            self.arguments["weight_type"] = "sampling"
        elif could_be_expansion_weights(weights) and self.sheet.called(RESPONDENT_HEADERS):
            raise DataError(
                f'Column {show(column)} may hold survey weights or counts. Pass weight_type="sampling" to rescale it '
                'to a mean of 1, or weight_type="frequency" if a row stands for that many rankings.'
            )
        return weights

    def _read_times(self, column: str) -> Any:
        pattern = self.options.pop("date_format", None)
        if pattern is None:
            is_number = self.sheet.holds_numbers(column)
            return self.sheet.numbers(column, "time") if is_number else self.sheet.text(column)
        text = self.sheet.text(column)
        try:
            dates = pd.to_datetime(text, format=pattern, errors="coerce", utc=True)
        except (ValueError, TypeError) as error:
            raise DataError(f"date_format={show(pattern)} is not a pattern such as '%d/%m/%Y'.") from error
        self.sheet.source.refuse(dates.isna().to_numpy(), text, f"that does not fit date_format={show(pattern)}")
        return dates

    def shared(self) -> None:
        """Take the options that every constructor has."""
        sheet = self.sheet
        groups = self.options.pop("groups", None)
        if (
            names := self._convert_prefixed_columns("group")
            if groups is None
            else self.columns(groups, "groups", sheet.ids)
        ):
            self.arguments["groups"] = names
        if TIME_HEADER in sheet.columns:
            self.options.setdefault("time", TIME_HEADER)
        if WEIGHT_HEADER in sheet.columns:
            self.options.setdefault("weight", WEIGHT_HEADER)
        self.pass_on("weight_type", "blank_features")
        for role, convert in (("weight", self._read_weights), ("context", sheet.ids), ("time", self._read_times)):
            if not is_name(self.options.get(role)):
                self.arguments[role] = self.options.pop(role)
            elif (column := self.column(role, convert, required=False)) is not None:
                self.arguments[role] = column
        self.features("context")
        self.features("item")
        self.pass_on("items")

    def for_assembly(self) -> dict[str, Any]:
        """Return what `shared` took, as `assemble` wants it."""
        defaults = collect_shared_options(None, None, None, None, None, None)
        return {name: self.arguments.get(name, default) for name, default in defaults.items()}

    def pass_on(self, *names: str) -> None:
        self.arguments |= {name: self.options.pop(name) for name in names if name in self.options}

    def with_ids(self) -> Any:
        """Return the converted table of a ranking in each row, with their ids if a column holds distinct ones."""
        sheet = self.sheet
        is_named = "ranking" in self.options
        matches = [sheet.find(self.options.pop("ranking"), "ranking")] if is_named else self.detect("ranking")
        if not matches and sheet.has_header and key(sheet.columns[0]) in _INDEX_HEADERS:
            matches = [column for column in sheet.columns[:1] if column in self.free]
        for column in matches:
            if column not in self.frame.columns:
                self.frame[column] = sheet.ids(column)
            ids = self.frame[column]
            if is_named:
                reason = "each row is a ranking, and needs an id of its own. For a person's id, pass groups="
                sheet.source.refuse(ids.duplicated().to_numpy(), ids, reason)
            if ids.is_unique and (sheet.text(column) != "").all():
                self.use([column], "ranking")
                return Source(self.frame, plain_index(ids.to_numpy()))
        return Source(self.frame, pd.RangeIndex(len(self.frame)))

    def report(self) -> None:
        """Note what each column was used for, and which were not used."""
        by_role = defaultdict(list)
        for column, role in self.uses.items():
            by_role[role].append(column)
        roles = "; ".join(f"{role} from {listing(columns)}" for role, columns in by_role.items())
        note(f"Read as {self.layout}: {roles}.")
        if unused := [column for column in self.sheet.columns if column not in self.uses]:
            note(f"Columns not used: {listing(unused, _LISTED_COLUMNS)}.")
