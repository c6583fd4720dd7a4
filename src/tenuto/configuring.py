"""Typed settings from YAML files, environment variables and flags, each over the one before.

Every value keeps the place that it came from, so that a refusal can name it. Keys and choices match
in any case, with or without `_` and `-`.
"""

import difflib
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
import yaml
from msgspec import inspect as kinds

FILE_BYTES = 4 * 1024 * 1024
_QUOTED = 60  # Characters of a wrong value.

type _Path = tuple[str | int, ...]


class BadSetting(ValueError):
    """Its message begins with the place."""


class Misfit(ValueError):
    def __init__(self, path: str, why: str) -> None:
        """`path` leads to the wrong part of a value, as in `.listen.port`."""
        super().__init__(f"{path.removeprefix('.')}: {why}" if path else why)
        self.path, self.why = path, why


class Section(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """`__post_init__` may raise `ValueError`, which gets the section's place."""


def _plain(name: str) -> str:
    return re.sub(r"[_-]", "", name.strip()).lower()


def named(given: str, names: Collection[str]) -> str | None:
    """The one of `names` that is meant."""
    return next((name for name in names if _plain(name) == _plain(given)), None)


def nearest(given: str, names: Collection[str]) -> str:
    """Advice for a name that is none of `names`."""
    spelt = {_plain(name): name for name in names}
    if close := difflib.get_close_matches(_plain(given), spelt, n=1):
        return f"Did you mean {spelt[close[0]]}?"
    return f"It may be {', '.join(names)}."


def _bare(kind: kinds.Type) -> kinds.Type:
    """Without `| None`."""
    if isinstance(kind, kinds.UnionType):
        others = [each for each in kind.types if not isinstance(each, kinds.NoneType)]
        return others[0] if len(others) == 1 else kind
    return kind.type if isinstance(kind, kinds.Metadata) else kind


def leaves(kind: Any) -> dict[str, kinds.Type]:
    """The settings that hold a value or a list, by their dotted keys."""

    def below(section: kinds.StructType, prefix: str) -> Iterator[tuple[str, kinds.Type]]:
        for field in section.fields:
            if isinstance(inner := _bare(field.type), kinds.StructType):
                yield from below(inner, f"{prefix}{field.encode_name}.")
            else:
                yield prefix + field.encode_name, inner

    top = kinds.type_info(kind)
    return dict(below(top, "")) if isinstance(top, kinds.StructType) else {}


def variable(key: str) -> str:
    return "TENUTO_" + re.sub(r"\.|(?<=[a-z0-9])(?=[A-Z])", "_", key).upper()


def _dotted(path: _Path) -> str:
    return "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in path).removeprefix(".")


def read_file(file: str | Path) -> bytes:
    try:
        return Path(file).read_bytes()
    except OSError as error:
        raise BadSetting(f"Cannot read {file}: {error.strerror}.") from None


def convert[V](value: Any, kind: type[V]) -> V:
    """Text may stand for a number. Raises `Misfit`."""
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        said, is_ours = str(error), error.__cause__ is not None  # From a `__post_init__`.
    why, _, path = said.partition(" - at `$")
    path, wanted = path.removesuffix("`"), _bare(kinds.type_info(kind))
    if missing := re.fullmatch(r"Object missing required field `(.*)`", why):
        raise Misfit(path, f"It needs the key {missing[1]}")
    if is_ours:
        raise Misfit(path, why)
    if isinstance(wanted, kinds.DictType) and path == "[...]":  # msgspec does not say which key.
        name = next(name for name in value if not _fits({name: value[name]}, kind))
        raise Misfit(f".{name}", _mismatch(value[name], wanted.value_type))
    for name, index in re.findall(r"\.(\w+)|\[(\d+|\.\.\.)\]", path):
        if isinstance(wanted, kinds.StructType):
            inner = next(field.type for field in wanted.fields if field.encode_name == name)
            value, wanted = value[name], _bare(inner)
        elif isinstance(wanted, kinds.CollectionType):
            value, wanted = value[int(index)], _bare(wanted.item_type)
        else:
            raise Misfit(path, why)
    raise Misfit(path, _mismatch(value, wanted))


def _fits(value: Any, kind: Any) -> bool:
    try:
        msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError:
        return False
    return True


def _mismatch(value: Any, kind: kinds.Type) -> str:
    why = f"It needs {_wanted(kind)}, but got {_given(value)}"
    has_unit = isinstance(value, str) and re.fullmatch(r"[\d.]+ ?[A-Za-z]+", value)
    if has_unit and isinstance(kind, _NUMBERS):
        return f"{why}. Write the number without a unit"
    return why


def _wanted(kind: kinds.Type) -> str:
    match kind:
        case kinds.IntType() | kinds.FloatType():
            number = "a whole number" if isinstance(kind, kinds.IntType) else "a number"
            if kind.ge is not None and kind.le is not None:
                return f"{number} from {kind.ge} to {kind.le}"
            return number if kind.ge is None else f"{number} of {kind.ge} or more"
        case kinds.BoolType():
            return "true or false"
        case kinds.CollectionType():
            return f"a list of {kind.min_length} or more" if kind.min_length else "a list"
        case kinds.StructType() | kinds.DictType():
            return "names with values"
    return "text"


def _given(value: Any) -> str:
    """What a list or a section holds is left out, since a password may be among it."""
    match value:
        case None:
            return "nothing"
        case bool():
            return str(value).lower()
        case list() | tuple() | set():
            return "a list" if value else "an empty list"
        case dict():
            is_named = all(isinstance(key, str) for key in value)
            return "keys with values" if is_named else "a key that is not text"
    shown = repr(value) if isinstance(value, str) else str(value)
    return shown if len(shown) <= _QUOTED else f"{shown[:_QUOTED]}... (cut short)"


class Layers[T]:
    """What has been said so far of a `kind` of settings."""

    def __init__(self, kind: type[T]) -> None:
        self._kind = kind
        self._values: dict[str, Any] = {}
        self._places: dict[str, str] = {"": "The settings"}

    def add_file(self, name: str, data: bytes) -> None:
        """A key without a value counts as left out."""
        if len(data) > FILE_BYTES:
            raise BadSetting(f"{name} is above the limit of {FILE_BYTES} bytes.")
        self._places[""] = name
        try:
            loader = yaml.SafeLoader(data)
            if node := loader.get_single_node():
                top = kinds.type_info(self._kind)
                self._values = self._read(loader, node, top, (), self._values) or self._values
        except yaml.MarkedYAMLError as error:  # Its text would quote the line, and any password.
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            what = ", ".join(filter(None, [error.context, error.problem]))
            raise BadSetting(f"{name}, line {line}: This is not YAML: {what}.") from None
        except yaml.reader.ReaderError as error:
            raise BadSetting(f"{name} is not UTF-8 text: {error.reason}.") from None
        except RecursionError:
            raise BadSetting(f"{name} is nested too deeply.") from None

    def add_environment(self, environment: Mapping[str, str]) -> None:
        """Spaces part the items of a list."""
        for key, kind in leaves(self._kind).items():
            if text := environment.get(variable(key), "").strip():
                is_list = isinstance(kind, kinds.CollectionType)
                self.set(key, text.split() if is_list else text, variable(key))

    def set(self, key: str, value: Any, place: str) -> None:
        *outer, last = key.split(".")
        values = self._values
        for depth, part in enumerate(outer, 1):
            self._places.setdefault(".".join(outer[:depth]), place)
            values = values.setdefault(part, {})
        self._places = {k: v for k, v in self._places.items() if not k.startswith(f"{key}[")}
        self._places[key] = place
        values[last] = self._choice(value, leaves(self._kind)[key], key)

    def settle(self) -> T:
        return self._convert(self._values, self._kind, "")

    def _convert[V](self, value: Any, kind: type[V], key: str) -> V:
        try:
            return convert(value, kind)
        except Misfit as error:
            raise self.refusal((key + error.path).strip("."), error.why) from None

    def refusal(self, key: str, why: str) -> BadSetting:
        known = max((each for each in self._places if key.startswith(each)), key=len)
        what = f"{key}: " if key else ""
        return BadSetting(f"{self._places[known]}: {what}{why.rstrip('.?')}{_end(why)}")

    def _choice(self, value: Any, kind: kinds.Type, key: str) -> Any:
        if not isinstance(value, str):
            return value
        if isinstance(kind, kinds.BoolType):
            return yaml.SafeLoader.bool_values.get(value.lower(), value)
        if not isinstance(kind, kinds.LiteralType):
            return value
        choices = list(map(str, kind.values))
        if choice := named(value, choices):
            return choice
        raise self.refusal(key, f"There is no {value!r}. {nearest(value, choices)}")

    def _read(
        self, loader: yaml.SafeLoader, node: yaml.Node, kind: kinds.Type, path: _Path, under: Any
    ) -> Any:
        """The value of a node, over what earlier files gave."""
        kind, key = _bare(kind), _dotted(path)
        if node.tag.endswith(":null"):
            return None
        if path:
            self._places[key] = self._line(node)
        if isinstance(kind, _MAPS):
            if not isinstance(node, yaml.MappingNode):
                raise self.refusal(key, "It needs keys with values, as in `key: value`.")
            return self._read_map(loader, node, kind, path, dict(under or {}))
        if isinstance(kind, kinds.CollectionType):
            items = node.value if isinstance(node, yaml.SequenceNode) else [node]
            filled = (item for item in items if not item.tag.endswith(":null"))
            each = enumerate(filled)
            return [self._read(loader, item, kind.item_type, (*path, n), None) for n, item in each]
        if isinstance(kind, _TEXTS):
            if not isinstance(node, yaml.ScalarNode):
                raise self.refusal(key, "It takes one value. Quote one that has [ or { or a colon.")
            return self._choice(node.value, kind, key)  # Where YAML would read 007 or no.
        try:
            return loader.construct_object(node, deep=True)
        except ValueError as error:
            raise self.refusal(key, str(error)) from None
        except LookupError, AttributeError:  # PyYAML's, as for `!!bool x`.
            raise self.refusal(key, "Its value does not fit its !! tag.") from None

    def _read_map(
        self,
        loader: yaml.SafeLoader,
        node: yaml.MappingNode,
        kind: kinds.StructType | kinds.DictType,
        path: _Path,
        values: dict[str, Any],
    ) -> dict[str, Any]:
        own, seen = {key for key, _ in node.value}, set()
        loader.flatten_mapping(node)
        for key, value in node.value:
            if not (found := self._field(key, kind, path)):
                continue
            name, inner = found
            if key in own:  # And not merged in with `<<`.
                if name in seen:
                    raise BadSetting(f"{self._line(key)}: {_dotted((*path, name))} is given twice.")
                seen.add(name)
            read = self._read(loader, value, inner, (*path, name), values.get(name))
            if read is None and isinstance(kind, kinds.DictType) and isinstance(inner, _TEXTS):
                read = ""  # No default stands for it.
            if read is not None:
                if isinstance(kind, kinds.DictType) and isinstance(inner, kinds.StructType):
                    # Now, since msgspec's errors leave out the keys of a dict.
                    self._convert(read, inner.cls, _dotted((*path, name)))
                values[name] = read
        return values

    def _field(
        self, key: yaml.Node, kind: kinds.StructType | kinds.DictType, path: _Path
    ) -> tuple[str, kinds.Type] | None:
        if not isinstance(given := key.value, str):
            raise BadSetting(f"{self._line(key)}: A key must be a name.")
        if isinstance(kind, kinds.DictType):
            return given, kind.value_type
        fields = {field.encode_name: field.type for field in kind.fields}
        if name := named(given, fields):
            return name, fields[name]
        if not kind.forbid_unknown_fields:
            return None
        elsewhere = [k for k in leaves(self._kind) if named(given, [k, k.rpartition(".")[2]])]
        advice = f"Did you mean {_nested(elsewhere)}?" if elsewhere else nearest(given, fields)
        raise BadSetting(f"{self._line(key)}: There is no key {_dotted((*path, given))}. {advice}")

    def _line(self, node: yaml.Node) -> str:
        return f"{self._places['']}, line {node.start_mark.line + 1}"


_MAPS = (kinds.StructType, kinds.DictType)
_NUMBERS = (kinds.IntType, kinds.FloatType)
_TEXTS = (kinds.StrType, kinds.LiteralType, kinds.BoolType)


def _nested(keys: list[str]) -> str:
    return " or ".join(" under ".join(reversed(key.split("."))) for key in keys)


def _end(sentence: str) -> str:
    return "?" if sentence.endswith("?") else "."
