"""What a server is told when it starts. docs/configuration.md describes each key."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta

from tenuto.auth.settings import AuthSettings, TlsSettings
from tenuto.configuring import Layers, Section, read_file
from tenuto.metrics.config import Metrics
from tenuto.node.dynamic.section import DynamicConfig
from tenuto.wire.address import DEFAULT_HOST, DEFAULT_PORT, DEFAULT_STORE

Port = Annotated[int, Meta(ge=0, le=65535)]


class Listening(Section, frozen=True):
    host: str = DEFAULT_HOST
    port: Port = DEFAULT_PORT
    insecure: bool = False


class Thrift(Section, frozen=True):
    enabled: bool = True
    port: Port | None = None


class WebUi(Section, frozen=True):
    enabled: bool = True
    port: Port | None = None
    hosts: tuple[str, ...] = ()


class Log(Section, frozen=True):
    level: Literal["debug", "info", "warning", "error"] = "info"
    format: Literal["text", "json"] | None = None


class Config(Section, frozen=True):
    store: str = DEFAULT_STORE
    search_index: str | None = None
    archive: tuple[str, ...] = ()
    listen: Listening = Listening()
    tchannel: Thrift = Thrift()
    advertise: str = ""
    clusters: str = ""
    cluster: str = ""
    ui: WebUi = WebUi()
    metrics: Metrics = Metrics()
    log: Log = Log()
    dynamic_config: DynamicConfig = DynamicConfig()
    tls: TlsSettings | None = None
    auth: AuthSettings | None = None


def gather(
    file: str | None, environment: Mapping[str, str], flags: Mapping[str, tuple[str, Any]]
) -> Layers[Config]:
    """`flags` has the name and value of each that was given, by its key."""
    layers = Layers(Config)
    if file:
        layers.add_file(file, read_file(file))
    layers.add_environment(environment)
    for key, (name, value) in flags.items():
        layers.set(key, value, name)
    return layers
