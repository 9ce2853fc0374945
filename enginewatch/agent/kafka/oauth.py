"""Access tokens for SASL OAUTHBEARER, from a file or from OAuth 2.0's client credentials grant."""

import asyncio
import base64
import logging
import math
import ssl
import threading
from http.client import HTTPException
from time import monotonic
from urllib.error import HTTPError
from urllib.parse import quote_plus, urlencode
from urllib.request import Request, urlopen

import msgspec
from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import SaslAuthenticationFailed

from enginewatch.agent.config.kafka import KafkaSettings
from enginewatch.agent.runtime.secrets import read_secret

log = logging.getLogger(__name__)

REQUEST_TIMEOUT_S = 5.0
REFRESH_FRACTION = 0.8  # of a token's lifetime
MAX_RESPONSE_BYTES = 1 << 20
RETRIABLE_CLIENT_STATUSES = (408, 429)


class TokenRefusedError(SaslAuthenticationFailed):  # type: ignore[misc]
    """The token endpoint issued no token, and a retry would not change that."""


class TokenResponse(msgspec.Struct):
    """The token endpoint's response (RFC 6749, section 5.1)."""

    access_token: str
    expires_in: float = 60.0  # seconds; the field is optional


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """Supplies the token of each new connection with `settings`. `tls_context` verifies the endpoint."""

    def __init__(self, settings: KafkaSettings, tls_context: ssl.SSLContext) -> None:
        self._settings, self._tls_context = settings, tls_context
        self._lock = threading.Lock()  # concurrent connections share one request
        self._token = ""
        self._refresh_s = self._expiry_s = -math.inf

    async def token(self) -> str:
        """Return an unexpired token. Raise TokenRefusedError, or OSError if a retry may succeed."""
        if self._settings.oauth_token_file:
            return (read_secret(None, self._settings.oauth_token_file) or "").strip()
        return await asyncio.to_thread(self._refresh_token)

    def extensions(self) -> dict[str, str]:
        """Return the SASL extensions that accompany the token."""
        return self._settings.oauth_extensions

    def _refresh_token(self) -> str:
        with self._lock:
            if (now_s := monotonic()) >= self._refresh_s:
                try:
                    response = self._request_token()
                except OSError as error:
                    if now_s >= self._expiry_s:
                        raise
                    log.warning("Reusing the current token. %s", error)
                    self._refresh_s = (now_s + self._expiry_s) / 2
                else:
                    self._token, self._expiry_s = response.access_token, now_s + response.expires_in
                    self._refresh_s = now_s + REFRESH_FRACTION * response.expires_in
            return self._token

    def _request_token(self) -> TokenResponse:
        settings, url = self._settings, self._settings.oauth_token_url or ""
        secret = read_secret(settings.password, settings.password_file)
        credentials = f"{quote_plus(settings.username or '')}:{quote_plus(secret or '')}"
        scope = {"scope": settings.oauth_scope} if settings.oauth_scope else {}
        request = Request(url, urlencode({"grant_type": "client_credentials"} | scope).encode())
        request.add_unredirected_header(
            "Authorization", f"Basic {base64.b64encode(credentials.encode()).decode()}"
        )
        try:
            with urlopen(request, timeout=REQUEST_TIMEOUT_S, context=self._tls_context) as response:
                body = response.read(MAX_RESPONSE_BYTES)
        except (OSError, HTTPException) as error:
            if isinstance(error, HTTPError):
                error.close()
                if error.code < 500 and error.code not in RETRIABLE_CLIENT_STATUSES:
                    raise TokenRefusedError(
                        f"{url} refused a token for {settings.username!r} (HTTP {error.code}): "
                        "check the username, password and oauth_scope"
                    ) from error
            raise ConnectionError(f"Cannot get a token from {url}: {error}") from error
        try:
            return msgspec.json.decode(body, type=TokenResponse, strict=False)  # some send "expires_in": "60"
        except msgspec.DecodeError as error:
            raise TokenRefusedError(f"{url} returned no token ({error}): check oauth_token_url") from error
