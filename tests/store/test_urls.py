import sys

import pytest

from tenuto.env import Env
from tenuto.store import open_store, urls
from tenuto.store.protocol import StoreError


def test_a_url_is_read_and_shown_without_its_secrets():
    url = urls.parse("cassandra://ada:p%40ss@a:1,b,c:3/shop?password=p%40ss")
    assert (url.hosts, url.user) == ([("a", 1), ("b", None), ("c", 3)], "ada")
    assert (url.password, url.database, url.options) == ("p@ss", "shop", {"password": "p@ss"})
    assert repr(url) == "cassandra://a:1,b,c:3/shop"
    assert url.scrub(ValueError(f"p@ss in {url.text}")) == f"*** in {url!r}"


@pytest.mark.parametrize(
    "password", ["se/cret", "se@cret", "se:cret", "se#cret", "se[cret", "12/cret"]
)
def test_a_password_that_is_not_escaped_is_refused_and_not_shown(password):
    with pytest.raises(StoreError, match=r"^mysql://db/shop is malformed.*percent-encode"):
        urls.parse(f"mysql://ada:{password}@db/shop")


@pytest.mark.parametrize(
    "url",
    [
        "mysql://ada:se?cret@db/shop",
        "postgresql://db/shop?user=me@srv&password=secret",
        "postgresql://db/shop?password=se@cret",
        "host=db password=secret",
        "password=secret host=a://b",
    ],
)
async def test_no_part_of_an_ambiguous_url_is_shown(url):
    with pytest.raises(StoreError) as refused:
        await open_store(url, Env())
    assert "cret" not in str(refused.value) + urls.redact(url)


async def test_a_missing_driver_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "tenuto.store.mysql", None)
    with pytest.raises(StoreError, match=r"pip install 'tenuto\[mysql\]'"):
        await open_store("mysql://127.0.0.1/shop", Env())
