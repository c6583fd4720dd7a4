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

type _Path = tuple[str | int, ...]


class BadSetting(ValueError):
    """Its message begins with the place."""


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
            return msgspec.convert(value, kind, strict=False)
        except msgspec.ValidationError as error:
            why, _, path = str(error).partition(" - at `$")
            raise self.refusal((key + path).strip(".`"), why) from None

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
_TEXTS = (kinds.StrType, kinds.LiteralType, kinds.BoolType)


def _nested(keys: list[str]) -> str:
    return " or ".join(" under ".join(reversed(key.split("."))) for key in keys)


def _end(sentence: str) -> str:
    return "?" if sentence.endswith("?") else "."
