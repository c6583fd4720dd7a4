"""The flags for a token and for TLS, and `tenuto token`."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import click

from tenuto.cli import flags, output, values
from tenuto.cli.session import Session
from tenuto.wire.credentials import SYSTEM, Credentials, variable

_TOKENS = ("jwt", "jwt_file", "jwt_private_key")
# Each field's flags, Cadence's variable, what it takes and its help.
_FLAGS = {
    "jwt": ("jwt", "CADENCE_CLI_JWT", "TOKEN", "The token to send."),
    "jwt_file": ("jwt-file", "", "FILE", "A file with the token, which may be replaced."),
    "jwt_private_key": (
        "jwt-private-key jwt-pk",
        "CADENCE_CLI_JWT_PRIVATE_KEY",
        "FILE",
        "A key to sign an admin's tokens with.",
    ),
    "server_ca": (
        "tls_cert_path tcp",
        "CADENCE_CLI_TLS_CERT_PATH",
        "FILE",
        f"Use TLS, and trust the authorities in this file, or with `{SYSTEM}` the system's.",
    ),
    "server_name": ("tls_server_name", "", "NAME", "The name in the server's certificate."),
    "client_cert": ("tls_client_cert", "", "FILE", "A certificate, for mutual TLS."),
    "client_key": ("tls_client_key", "", "FILE", "Its key."),
}


def options[F: Callable[..., Any]](prefix: str = "") -> Callable[[F], F]:
    """With a `prefix` they are for a second server, and take none of the first one's variables."""

    def option(field: str, flag: str, theirs: str, kind: str, text: str) -> Callable[[F], F]:
        names = [prefix + flag.split()[0].replace("-", "_")] if prefix else flag.split()
        return click.option(
            *(f"--{name}" for name in names),
            prefix + field,
            envvar=[variable(prefix + field), *[theirs] * bool(theirs and not prefix)],
            show_envvar=True,
            metavar=kind,
            help=text,
        )

    return flags.together(*(option(field, *rest) for field, rest in _FLAGS.items()))


def given(context: click.Context, prefix: str = "") -> Credentials:
    """A flag for a token overrides the variables for the other ways to give one."""
    params: Mapping[str, Any] = context.params
    found = Credentials(**{field: params.get(prefix + field) or "" for field in _FLAGS})
    typed = click.core.ParameterSource.COMMANDLINE
    others = {each: "" for each in _TOKENS if context.get_parameter_source(prefix + each) != typed}
    return dataclasses.replace(found, **others) if len(others) < len(_TOKENS) else found


@click.command()
@click.option("--group", "groups", multiple=True, help="A group of its holder's. It may repeat.")
@click.option("--admin", is_flag=True, help="Allow everything.")
@click.option("--name", default="", help="Its holder's.")
@click.option("--ttl", type=values.SECONDS, default="1h", show_default=True, help="Its life.")
@click.pass_obj
def token(session: Session, groups: tuple[str, ...], admin: bool, name: str, ttl: float) -> None:
    """Print a token that is signed with --jwt-private-key."""
    from tenuto.wire.signing import Signer

    names = " ".join(values.split(groups))
    if not session.credentials.jwt_private_key:
        raise click.UsageError("Give --jwt-private-key, the key to sign it with.")
    if not (admin or names):
        raise click.UsageError("Give --group or --admin, or the token would allow nothing.")
    if ttl < 1:
        raise click.UsageError("--ttl must be at least a second.")
    signer = Signer(session.credentials.jwt_private_key)
    output.say(signer.sign(round(ttl), Name=name, Groups=names, Admin=admin))
