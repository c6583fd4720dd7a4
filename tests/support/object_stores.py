"""Real object stores on the loopback interface, which `make test-all` installs.

Each yields a store's URL, and the environment variables that hold its credentials.
"""

import base64
import contextlib
import email.utils
import hmac
from pathlib import Path

from support.processes import free_port
from support.tools import http_status, serving

BUCKET = "payloads"


@contextlib.contextmanager
def minio(folder, port=None):
    folder, port = Path(folder).absolute(), port or free_port()
    user, password = "tenuto-tester", "minio-test-password"
    (folder / "data" / BUCKET).mkdir(parents=True, exist_ok=True)  # MinIO takes it for a bucket.
    words = ["minio", "server", "--quiet", "--address", f"127.0.0.1:{port}", "data"]
    env = {
        "MINIO_ROOT_USER": user,
        "MINIO_ROOT_PASSWORD": password,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
        "MINIO_CALLHOME_ENABLE": "off",
    }
    with serving(
        words, folder, env, lambda: http_status(port, "GET", "/minio/health/cluster") == 200
    ):
        yield (
            f"s3://{BUCKET}/prefix?endpoint=http://127.0.0.1:{port}",
            {"AWS_ACCESS_KEY_ID": user, "AWS_SECRET_ACCESS_KEY": password},
        )


@contextlib.contextmanager
def azurite(folder):
    folder, port = Path(folder).absolute(), free_port()
    account, key = "tester", base64.b64encode(b"azurite-test-password").decode()
    folder.mkdir(parents=True, exist_ok=True)
    words = ["azurite-blob", "--blobHost", "127.0.0.1", "--blobPort", str(port)]
    words += ["--disableTelemetry", "--silent", "--skipApiVersionCheck"]
    env = {"AZURITE_ACCOUNTS": f"{account}:{key}"}
    with serving(words, folder, env, lambda: _create_container(port, account, key) in (201, 409)):
        yield (
            f"az://{BUCKET}/prefix?endpoint=http://127.0.0.1:{port}/{account}",
            {"AZURE_STORAGE_ACCOUNT_NAME": account, "AZURE_STORAGE_ACCOUNT_KEY": key},
        )


def _create_container(port, account, key):
    """obstore cannot, so the request is signed here, by Azure's Shared Key scheme."""
    path = f"/{account}/{BUCKET}"
    headers = {"x-ms-date": email.utils.formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
    lines = ["PUT", *[""] * 11, *map(":".join, headers.items())]
    lines += [f"/{account}{path}", "restype:container"]
    signature = hmac.digest(base64.b64decode(key), "\n".join(lines).encode(), "sha256")
    headers["Authorization"] = f"SharedKey {account}:{base64.b64encode(signature).decode()}"
    return http_status(port, "PUT", f"{path}?restype=container", headers)
