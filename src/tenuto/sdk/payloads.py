"""Arguments and results as JSON, read back into the types that a function's annotations name.

Several arguments are JSON values with one space between, which Cadence's Go and Python SDKs read.
"""

import contextlib
import functools
import inspect
import json
import typing
import zlib
from annotationlib import Format
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Any

import msgspec


class PayloadError(ValueError):
    """A value cannot be written as JSON, or does not fit its annotation."""


def _dump_model(value: Any) -> Any:
    if hasattr(value, "model_dump_json"):  # pydantic
        return msgspec.Raw(value.model_dump_json(by_alias=True))
    raise TypeError(f"a {type(value).__qualname__} has no JSON form")


def _load_model(kind: Any, value: Any) -> Any:
    if kind is object:
        return value
    if hasattr(kind, "model_validate_json"):
        return kind.model_validate_json(msgspec.json.encode(value))
    raise TypeError(f"{kind!r} cannot be read from JSON")


_encode = msgspec.json.Encoder(enc_hook=_dump_model).encode
_in_order = msgspec.json.Encoder(enc_hook=lambda m: m.model_dump(), order="deterministic").encode
_split = msgspec.json.Decoder(msgspec.Raw).decode_lines
_split_array = msgspec.json.Decoder(list[msgspec.Raw]).decode
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


def _refuse_non_finite(plain: Any) -> None:
    try:
        json.dumps(plain, allow_nan=False, default=str)
    except ValueError:
        raise ValueError("JSON has no NaN or infinity") from None


def encode(value: Any) -> bytes:
    try:
        data = _encode(value)
        # NaN and infinity come out as null too.
        if not isinstance(value, str | bytes | None) and b"null" in data:
            _refuse_non_finite(msgspec.to_builtins(value, str_keys=True, enc_hook=lambda _: None))
        return data
    except (TypeError, ValueError, RecursionError) as error:
        raise PayloadError(f"Cannot send this value: {error}.") from None


def fingerprint(values: tuple[Any, ...], data: bytes) -> str:
    """Of arguments that were encoded as `data`. Sets come out in another order in each process."""
    if b"[" in data:
        with contextlib.suppress(TypeError):  # Some keys cannot be sorted.
            data = _in_order(values)
    return f"{zlib.crc32(data):x}"


_JAVA_INLINE = b"\x00"


def decode(data: bytes, kind: Any, what: str) -> Any:
    try:
        return msgspec.json.decode(
            data.removeprefix(_JAVA_INLINE) or b"null", type=kind, dec_hook=_load_model
        )
    except _UNREADABLE as error:
        raise PayloadError(f"Bad {what}: {error}") from None


def decode_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """A memo or search attributes. A value that is not JSON stays bytes."""
    values = {key: fields[key].data for key in sorted(fields)}
    for key, data in values.items():
        with contextlib.suppress(PayloadError):
            values[key] = decode(data, Any, key)
    return values


class Shape:
    """The parameters and the result of one function."""

    def __init__(self, function: Callable[..., Any], *, is_method: bool) -> None:
        self._function = function
        self._name = function.__name__
        signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
        self._parameters = list(signature.parameters.values())[is_method:]
        self._signature = inspect.Signature(self._parameters)
        kinds = {parameter.kind for parameter in self._parameters}
        if kinds & {Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD}:
            raise TypeError(f"{self._name} cannot take *args or **kwargs. Take a list or a dict.")
        self._positional = sum(p.kind != Parameter.KEYWORD_ONLY for p in self._parameters)
        self._required = sum(p.default is Parameter.empty for p in self._parameters)

    @functools.cached_property
    def decoders(self) -> list[Callable[[Any], Any]]:
        """One for each parameter, then the result's. Annotations may name later definitions."""
        try:
            hints = typing.get_type_hints(self._function, include_extras=True)
            names = [parameter.name for parameter in self._parameters]
            return [
                msgspec.json.Decoder(hints.get(name, Any), dec_hook=_load_model).decode
                for name in (*names, "return")
            ]
        except (NameError, TypeError) as error:
            raise TypeError(f"Cannot use the annotations of {self._name}: {error}") from None

    def encode_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
        if kwargs or not len(args) == self._positional == len(self._parameters):
            try:
                bound = self._signature.bind(*args, **kwargs)
            except TypeError as error:
                raise TypeError(f"{self._name}(): {error}") from None
            bound.apply_defaults()
            args = tuple(bound.arguments.values())
        return encode(args[0]) if len(args) == 1 else b" ".join(map(encode, args))

    def decode_arguments(self, data: bytes) -> tuple[list[Any], dict[str, Any]]:
        """Values beyond the parameters are ignored, and missing ones take their defaults."""
        parameters, values = self._parameters, []
        try:
            texts = _split(data.removeprefix(_JAVA_INLINE))
            if len(texts) == 1 < self._required:  # Java sends several arguments as one array.
                with contextlib.suppress(msgspec.ValidationError):
                    listed = _split_array(texts[0])
                    texts = listed if len(listed) >= self._required else texts
            for read, _, text in zip(self.decoders, parameters, texts, strict=False):
                values.append(read(text))
        except _UNREADABLE as error:
            what = f"argument {parameters[len(values)].name!r}" if parameters else "input"
            raise PayloadError(f"Bad {what} for {self._name}: {error}") from None
        for parameter in parameters[len(values) :]:
            if parameter.default is Parameter.empty:
                raise PayloadError(f"The argument {parameter.name!r} of {self._name} is missing.")
            values.append(parameter.default)
        count = self._positional
        if count == len(values):
            return values, {}
        named = zip(parameters[count:], values[count:], strict=True)
        return values[:count], {parameter.name: value for parameter, value in named}

    def decode_result(self, data: bytes) -> Any:
        try:
            return self.decoders[-1](data.removeprefix(_JAVA_INLINE) or b"null")
        except _UNREADABLE as error:
            raise PayloadError(f"Bad result from {self._name}: {error}") from None


class LooseShape(Shape):
    """Of a function that is known only by its name, and perhaps by the type of its result."""

    def __init__(self, name: str, returns: Any) -> None:
        self._name = name
        self.decoders = [msgspec.json.Decoder(returns or Any, dec_hook=_load_model).decode]

    def encode_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
        if kwargs:
            raise TypeError(f"{self._name} is called by name, so its arguments go by position.")
        return b" ".join(map(encode, args))

    def decode_arguments(self, data: bytes) -> tuple[list[Any], dict[str, Any]]:
        return [decode(bytes(text), Any, "argument") for text in _split(data)], {}
