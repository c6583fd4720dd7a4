"""Metrics as a scraper sees them."""

import re

import httpx
from prometheus_client.parser import text_string_to_metric_families


class Scraped:
    def __init__(self, text):
        self.text = text
        # With their types, the parser would rename Cadence's counters.
        bare = re.sub(r"(?m)^#.*\n", "", text)
        self._samples = [s for each in text_string_to_metric_families(bare) for s in each.samples]
        self.names = {sample.name for sample in self._samples}

    def __call__(self, name, /, **labels):
        """The sum of the series with these labels, or None if there is none."""
        found = [s for s in self._samples if s.name == name and labels.items() <= s.labels.items()]
        return sum(sample.value for sample in found) if found else None


async def scrape(server):
    """Of a node, or of a test's server."""
    return Scraped((await getattr(server, "node", server).monitor.metrics()).decode())


async def get(url, **headers):
    # Plain HTTP. Verifying would load the system's certificates for each request.
    async with httpx.AsyncClient(trust_env=False, verify=False, timeout=60) as http:
        response = await http.get(url, headers=headers)
    return response.status_code, response.text.strip()
