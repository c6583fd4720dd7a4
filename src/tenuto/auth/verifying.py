"""From a token to its rights. No message quotes a token, and a verified one is remembered."""

import functools
from collections.abc import Callable
from typing import Any

import jmespath
import jwt
from jmespath.exceptions import JMESPathError

from tenuto.auth import keys
from tenuto.auth.settings import AuthSettings
from tenuto.configuring import BadSetting
from tenuto.core.rights import Rights
from tenuto.env import MINUTE, SECOND, Env
from tenuto.wire import claims, limits
from tenuto.wire.errors import BadToken, Unavailable

_ALGORITHMS = [f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)]
_ALGORITHMS.append("EdDSA")
_SKEW = MINUTE  # By which a signer's clock may be ahead.
_REMEMBERED = 10_000

type _Claims = dict[str, Any]


class Verifier:
    def __init__(self, settings: AuthSettings, env: Env) -> None:
        self.settings = settings
        self._clock = env.clock
        self._verified: dict[bytes, tuple[Rights, int]] = {}
        self._groups_in = _path(settings.groups_path, "groupsPath", "groups")
        self._admin_in = _path(settings.admin_path, "adminPath", "admin")
        self._own = self._provided = None
        if settings.public_key_file:
            read = functools.partial(keys.in_file, settings.public_key_file)
            try:
                self._own = keys.Keys(read, env, read())
            except ValueError as error:
                raise BadSetting(f"auth.publicKeyFile: {error}") from None
        if settings.jwks_url:
            self._provided = keys.Keys(functools.partial(keys.at_url, settings.jwks_url), env, [])

    def known(self, token: bytes) -> Rights | None:
        """Without waiting, for a token that was verified lately and is still valid."""
        found = self._verified.get(token)
        return found[0] if found and self._clock.now() < found[1] else None

    async def verify(self, token: bytes) -> Rights:
        """Raises `BadToken`, or `Unavailable` if there are no keys to judge it by."""
        if rights := self.known(token):
            return rights
        if not token:
            raise BadToken("This server needs a token, and the call has none.")
        if len(token) > limits.TOKEN_BYTES:
            raise BadToken(f"The token is above the limit of {limits.TOKEN_BYTES} bytes.")
        rights = await self._rights(claims.bare(token))
        self._verified.pop(token, None)
        if len(self._verified) >= _REMEMBERED:
            del self._verified[next(iter(self._verified))]
        # No longer than its key is known to be good.
        self._verified[token] = rights, min(rights.expiry, self._clock.now() + keys.FRESH)
        return rights

    async def _rights(self, token: bytes) -> Rights:
        try:
            parts = jwt.decode_complete(token, options={"verify_signature": False})
        except jwt.PyJWTError, RecursionError:
            raise BadToken("The token is not a JWT.") from None
        header, said = parts["header"], parts["payload"]
        if header.get("alg") not in _ALGORITHMS:
            raise BadToken("The token must be signed with a private key, as by RS256.")
        is_own = "kid" not in header or said.get("iss") == claims.OWN_ISSUER
        source = (self._own if is_own else None) or self._provided or self._own
        assert source is not None
        source.refresh_if_old()
        if not _is_signed(token, header, source):
            await source.refresh()
            if not source.known:
                raise Unavailable("The server cannot get the keys that verify tokens. See its log.")
            if not _is_signed(token, header, source):
                raise BadToken("The token is not signed with a key that this server trusts.")
        expiry = self._expiry(said)
        if source is self._own:
            groups, admin = claims.named(said, "groups"), claims.named(said, "admin")
        else:
            self._check_parties(said)
            groups, admin = self._groups_in(said), self._admin_in(said)
        name = claims.named(said, "name") or said.get("email") or said.get("sub") or ""
        return Rights(str(name), _groups(groups), admin is True, expiry)

    def _expiry(self, said: _Claims) -> int:
        now, longest = self._clock.now(), self.settings.max_token_seconds
        if (expiry := claims.expiry(said)) is None:
            raise BadToken("The token has no expiry. It needs `exp`, or `iat` and `TTL`.")
        if expiry <= now:
            raise BadToken(f"The token expired {(now - expiry) // SECOND} s ago.")
        if max(claims.micros(said, "nbf") or 0, claims.micros(said, "iat") or 0) > now + _SKEW:
            raise BadToken("The token is not valid yet. Check the clock of whatever signed it.")
        if expiry - now > longest * SECOND + _SKEW:
            raise BadToken(
                f"The token is valid for {(expiry - now) // SECOND} s, "
                f"above the server's auth.maxTokenSeconds of {longest}."
            )
        return expiry

    def _check_parties(self, said: _Claims) -> None:
        """A provider also signs tokens for other services, and for other tenants."""
        issuer, audience, meant = self.settings.issuer, self.settings.audience, said.get("aud")
        if issuer and said.get("iss") != issuer:
            raise BadToken("The token's issuer is not the server's auth.issuer.")
        if (audience or meant) and audience not in (meant if type(meant) is list else [meant]):
            raise BadToken("The token's audience is not the server's auth.audience.")


def _is_signed(token: bytes, header: _Claims, source: keys.Keys) -> bool:
    for key_id, key in source.known:
        if key_id is None or key_id == header.get("kid", key_id):
            try:
                bound = key if isinstance(key, jwt.PyJWK) else jwt.Key.load(key, header["alg"])
                jwt.api_jws.decode(token, bound, _ALGORITHMS)
            except jwt.PyJWTError:  # Also for a key of another kind.
                continue
            return True
    return False


def _groups(given: object) -> frozenset[str]:
    names = given.split() if isinstance(given, str) else given if isinstance(given, list) else []
    return frozenset(name for name in names if isinstance(name, str))


def _path(text: str, key: str, claim: str) -> Callable[[_Claims], object]:
    if not text:
        return lambda said: claims.named(said, claim)
    try:
        expression = jmespath.compile(text)
    except JMESPathError:
        raise BadSetting(f"auth.{key}: {text!r} is not a JMESPath expression.") from None

    def find(said: _Claims) -> object:
        try:
            return expression.search(said)
        except JMESPathError:  # As from a function of a claim that this token lacks.
            return None

    return find
