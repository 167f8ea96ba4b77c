"""Who may ask the server."""

import hashlib
import hmac
import ipaddress
import os
import re
import urllib.parse
from pathlib import Path

from tffair.deploy.server.protocol import Reason, Refusal
from tffair.errors import InputError

VARIABLE = "TFFAIR_TOKEN"
_SHORTEST_TOKEN = 16  # In hexadecimal that is 64 bits, which nobody can guess over a network.


def read_token(file: str | None) -> str | None:
    """No error quotes the `file`, which may be the token itself by mistake."""
    try:
        text = os.environ.get(VARIABLE) if file is None else Path(file).expanduser().read_text("latin-1")
    except OSError as error:
        raise InputError(f"Cannot read --token_file: {error.strerror}.") from None
    if text is None:
        return None
    token = text.strip()
    if len(token) < _SHORTEST_TOKEN or not re.fullmatch("[!-~]+", token):
        raise InputError(
            f"The token in {'--token_file' if file else VARIABLE} must have {_SHORTEST_TOKEN} or more ASCII "
            "characters, and no spaces. The command openssl rand -hex 32 makes one."
        )
    return token


def missing_token(what: str) -> InputError:
    return InputError(f"{what} needs a token. Put one in the variable {VARIABLE}, or name a --token_file.")


class Access:
    """With a token, whoever has it. Without one, the programs on this machine, but not the pages it shows."""

    def __init__(self, token: str | None, host: str) -> None:
        self._digest = None if token is None else _digest(token)
        self._own_names = {"localhost", host.lower()}

    def require_token(self, authorization: str) -> None:
        """Digests are compared, so that the time does not tell the token's length either."""
        if self._digest is None:
            return
        scheme, _, token = authorization.partition(" ")
        if not hmac.compare_digest(_digest(token.strip()), self._digest) or scheme.lower() != "bearer":
            text = "The token is missing or wrong. Send it in the header Authorization: Bearer TOKEN."
            raise Refusal(Reason.WRONG_TOKEN, text)

    def require_own_site(self, host: str | None, origin: str | None) -> None:
        """Any web page can post a form to 127.0.0.1, or have its own name resolve to that address."""
        if self._digest is not None:
            return
        if host is not None and not self._is_own(f"//{host}"):
            text = "Without a token, the server answers only if the header Host is a loopback address."
            raise Refusal(Reason.OTHER_SITE, text)
        if origin is not None and not self._is_own(origin):
            raise Refusal(Reason.OTHER_SITE, "Without a token, the server refuses a page of another site.")

    def _is_own(self, url: str) -> bool:
        try:
            name = urllib.parse.urlsplit(url).hostname or ""
            return name in self._own_names or ipaddress.ip_address(name).is_loopback
        except ValueError:
            return False


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()
