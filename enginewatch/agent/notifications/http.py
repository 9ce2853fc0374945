"""The HTTP client that all senders except e-mail share."""

import asyncio
import re
import ssl
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from http.client import responses
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp

from enginewatch.agent.notifications.notification import DeliveryError, RefusalError

REQUEST_TIMEOUT_S = 10.0
TRANSIENT_CLIENT_STATUSES = frozenset({408, 409, 423, 425, 429})
# A response body may echo a secret, so only an error code such as Slack's `no_service` is reported.
ERROR_CODE = re.compile(rb"[a-z]+(?:_[a-z]+)+")
MAX_ERROR_CODE_BYTES = 64


def _parse_timestamp_s(http_date: str) -> float | None:
    with suppress(ValueError, OverflowError):
        if fields := parsedate_tz(http_date):
            return mktime_tz(fields)
    return None


def parse_retry_after_s(headers: Mapping[str, str]) -> float | None:
    """Return the delay that the `Retry-After` in the response `headers` requests, or None.

    An HTTP date is compared with the response's `Date`, because the two clocks may differ.

    >>> parse_retry_after_s({"Retry-After": "120"}), parse_retry_after_s({"Retry-After": "soon"})
    (120.0, None)
    """
    value = headers.get("Retry-After", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value):
        return float(value)
    if (retry_s := _parse_timestamp_s(value)) is None:
        return None
    return max(0.0, retry_s - (_parse_timestamp_s(headers.get("Date", "")) or time.time()))


def _get_proxy_url(url: str) -> str | None:
    """Return the proxy that the environment sets for `url`, or None.

    aiohttp's `trust_env` would also send the `default` login in ~/.netrc to every receiver.
    """
    parts = urlsplit(url)
    return None if proxy_bypass(parts.netloc.rpartition("@")[2]) else getproxies().get(parts.scheme)


async def _build_status_error(response: aiohttp.ClientResponse) -> DeliveryError:
    status, retry_after_s = response.status, parse_retry_after_s(response.headers)
    description = responses.get(status, "unknown")
    with suppress(aiohttp.ClientError, OSError):
        if ERROR_CODE.fullmatch(body := (await response.content.read(MAX_ERROR_CODE_BYTES)).strip()):
            description = body.decode()
    message = f"the receiver returned HTTP status {status} ({description})"
    if status < 500 and status not in TRANSIENT_CLIENT_STATUSES and retry_after_s is None:
        return RefusalError(message)
    return DeliveryError(message, retry_after_s=0.0 if status == 429 and not retry_after_s else retry_after_s)


class HttpClient:
    """Posts through `session`, verifies with `tls_context`, and spaces requests by `min_interval_s`."""

    def __init__(
        self, session: aiohttp.ClientSession, tls_context: ssl.SSLContext, min_interval_s: float
    ) -> None:
        self._session, self._tls_context, self._min_interval_s = session, tls_context, min_interval_s
        self._next_request_s = 0.0

    async def post_json(self, url: str, body: bytes, headers: Mapping[str, str] | None = None) -> None:
        """POST the JSON `body` to `url` with `headers`. Raise `DeliveryError` unless the status is 2xx."""
        await asyncio.sleep(max(0.0, self._next_request_s - time.monotonic()))
        try:
            async with self._session.post(
                url,
                data=aiohttp.BytesPayload(body, content_type="application/json"),
                headers=headers,
                proxy=_get_proxy_url(url),
                ssl=self._tls_context,
                timeout=aiohttp.ClientTimeout(total=REQUEST_TIMEOUT_S),
                allow_redirects=False,  # a redirected POST becomes a GET, for which a login page returns 200
            ) as response:
                if not 200 <= response.status < 300:
                    raise await _build_status_error(response)
        # The library's exceptions are not chained, because their messages may contain the URL.
        except TimeoutError:
            raise DeliveryError(f"timed out after {REQUEST_TIMEOUT_S:g} s") from None
        except aiohttp.ClientHttpProxyError as error:
            raise DeliveryError(f"the proxy returned HTTP status {error.status}") from None
        except aiohttp.ClientConnectorError as error:
            reason = error.os_error.strerror or error.os_error
            peer = "the proxy " if isinstance(error, aiohttp.ClientProxyConnectionError) else ""
            raise DeliveryError(f"cannot connect to {peer}{error.host}:{error.port}: {reason}") from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise DeliveryError(f"the request failed: {type(error).__name__}") from None
        finally:
            self._next_request_s = time.monotonic() + self._min_interval_s
