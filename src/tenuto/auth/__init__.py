"""The settings for TLS and tokens, and the verifying of tokens. `api.access` applies them."""

from typing import TYPE_CHECKING

from tenuto.env import Env

if TYPE_CHECKING:
    from tenuto.auth.settings import AuthSettings
    from tenuto.auth.verifying import Verifier


def verifier(settings: AuthSettings, env: Env) -> Verifier:
    """Raises `BadSetting`. A server that asks for no tokens loads none of the libraries."""
    from tenuto.configuring import BadSetting

    try:
        from tenuto.auth.verifying import Verifier
    except ImportError:
        raise BadSetting("auth: Tokens need an extra: pip install 'tenuto[auth]'") from None
    return Verifier(settings, env)
