"""Values from Unleash, through OpenFeature. A flag has a key's name, and its variant the value."""

import hashlib
import logging

from openfeature import api
from openfeature.contrib.provider.unleash import UnleashProvider
from openfeature.evaluation_context import EvaluationContext
from UnleashClient.cache import FileCache

from tenuto.core.tuning import Filters
from tenuto.env import SECOND
from tenuto.node.dynamic.section import Unleash

_DOMAIN = "tenuto"  # OpenFeature's, so that a program's own provider is left alone.


class Flags:
    def __init__(self, unleash: Unleash, interval: int) -> None:
        """Blocks for the first fetch. Later ones are made by a thread of the client's."""
        # The cache is what a restart has while Unleash is down. The token picks the environment.
        source = hashlib.sha256(f"{unleash.url} {unleash.api_token}".encode()).hexdigest()[:16]
        self._provider = UnleashProvider(
            unleash.url, unleash.app_name, unleash.api_token, cache=FileCache(f"tenuto-{source}")
        )
        client = self._provider.client
        client.unleash_refresh_interval = interval // SECOND
        client.unleash_request_timeout, client.unleash_request_retries = 5, 0
        client.unleash_verbose_log_level = logging.DEBUG  # Most keys have no flag.
        logging.getLogger("apscheduler").setLevel(logging.WARNING)  # Or it logs each fetch.
        logging.getLogger("UnleashClient").setLevel(logging.WARNING)
        api.set_provider_and_wait(self._provider, _DOMAIN)
        self._client = api.get_client(_DOMAIN)

    def __call__(self, key: str, filters: Filters) -> str | None:
        context = EvaluationContext(attributes=dict(filters))
        return self._client.get_string_value(key, "", context) or None

    def close(self) -> None:
        self._provider.shutdown()
