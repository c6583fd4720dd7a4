"""Where the dynamic configuration comes from."""

from tenuto.configuring import Section
from tenuto.env import SECOND
from tenuto.wire.values import parse_span


class Unleash(Section, frozen=True):
    url: str
    api_token: str
    app_name: str = "tenuto"

    def __post_init__(self) -> None:
        if not self.url.startswith(("http://", "https://")):
            raise ValueError("Its url is that of the API, such as http://127.0.0.1:4242/api")


class DynamicConfig(Section, frozen=True):
    file: str = ""
    unleash: Unleash | None = None
    poll_interval: str = "5s"

    def __post_init__(self) -> None:
        if self.interval < SECOND:
            raise ValueError("Its pollInterval must be 1s or more")

    @property
    def interval(self) -> int:
        return parse_span(self.poll_interval)
