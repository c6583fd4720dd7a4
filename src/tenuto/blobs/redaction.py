"""A store's error, made fit for logs and histories."""

import os
import re
from collections.abc import Mapping
from urllib.parse import quote

MAX_CAUSE_LENGTH = 1000  # A proxy may answer with a whole web page.
MIN_SECRET_LENGTH = 6  # Hiding a value such as "1" would garble the message.

_SECRET_NAME = re.compile(r"key|secret|token|password", re.IGNORECASE)
# The rest of such a reply quotes the signed request, with its key id and session token.
_XML_REPLY = re.compile(r"(?:<\?xml[^>]*>\s*)?<Error>\s*<Code>(\w+)</Code>.*", re.DOTALL)
_URL_USER = re.compile(r"(?<=://)[^/\s]*@")
_URL_QUERY = re.compile(r"(://[^\s?]*)\?[^\s)]*")


def redacted(error: Exception, settings: Mapping[str, str]) -> str:
    text = str(error).partition("\n\nDebug source:")[0]  # obstore repeats itself from there on.
    text = _XML_REPLY.sub(r"\1", text)
    text = _URL_QUERY.sub(r"\1", _URL_USER.sub("", text))
    secrets = [
        value
        for name, value in (*settings.items(), *os.environ.items())
        if _SECRET_NAME.search(name) and len(value) >= MIN_SECRET_LENGTH
    ]
    for secret in sorted(secrets, key=len, reverse=True):  # One may contain another.
        for form in (secret, quote(os.fsencode(secret), safe="")):
            text = text.replace(form, "***")
    return text[:MAX_CAUSE_LENGTH]
