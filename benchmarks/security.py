"""What tokens and TLS add to a workflow's CPU, with both ends of a link in this process.

Run it with PYTHONPATH=tests, for the keys and certificates.
"""

import tempfile
import time
from pathlib import Path

import uvloop

import tenuto
from cpu import measure
from support.security import Secured, register_domains
from tenuto.env import Env
from tenuto.node.node import Listen, run_node


async def cost(secured: Secured, has_tokens: bool, has_tls: bool) -> float:
    listen = Listen("127.0.0.1", 0, tls=secured.server_tls.for_listeners() if has_tls else None)
    settings, token = (secured.settings, secured.token("writers")) if has_tokens else (None, "")
    async with run_node("sqlite:///:memory:", Env(), listen, settings) as node:
        await register_domains(node)
        tls = has_tls and secured.tls
        async with tenuto.connect(node.address, domain="shop", token=token, tls=tls) as client:
            return await measure(client)


async def verifying(secured: Secured) -> None:
    async with secured.serving() as node:
        tokens = [secured.token(Name=str(number)).encode() for number in range(200)]
        for label in ("A new token", "A known token"):
            began = time.process_time()
            for token in tokens:
                await node.engine.verifier.verify(token)
            print(f"{label}: {(time.process_time() - began) / len(tokens) * 1e6:.1f} µs")


async def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        secured = Secured(Path(folder))
        cases = {"Neither": (False, False), "Tokens": (True, False), "Both": (True, True)}
        rounds = [[await cost(secured, *case) for case in cases.values()] for _ in range(2)]
        for label, *costs in zip(cases, *rounds, strict=True):
            print(f"{label}: {min(costs):.0f} µs")
        await verifying(secured)


if __name__ == "__main__":
    uvloop.run(main())
