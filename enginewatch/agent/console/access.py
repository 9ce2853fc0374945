"""Authentication, authorization and cross-site request checks."""

import hmac
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import urlsplit

from aiohttp import web

from enginewatch.agent.config.console import ConsoleSettings
from enginewatch.agent.runtime.secrets import read_secret
from enginewatch.agent.storage import sessions
from enginewatch.agent.storage.database import Database
from enginewatch.errors import UserError

SESSION_COOKIE = "enginewatch_session"
MIN_TOKEN_LENGTH = 20  # logins are not rate-limited, so the length must resist brute force
PROXY_HEADERS = ("Forwarded", "X-Forwarded-For", "X-Real-IP")
TOKEN_REQUIRED_MESSAGE = "A valid access token is required."
LOCAL_ONLY_MESSAGE = (
    "Without access tokens the console accepts only loopback requests. Add [[console.users]] to the settings."
)


class AccessDeniedError(Exception):
    """The request is denied with the HTTP `status` 401 or 403."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


@dataclass(frozen=True, slots=True)
class Principal:
    """The authenticated sender of a request."""

    name: str | None  # None if no tokens are configured; each write request then supplies a name
    can_write: bool


def is_loopback(host: str | None) -> bool:
    """Return whether `host` is "localhost" or a loopback address.

    >>> [is_loopback(host) for host in ("localhost", "::1", "127.0.0.2", "0.0.0.0", "example.com", None)]
    [True, True, True, False, False, False]
    """
    with suppress(ValueError):
        address = ip_address(host or "")
        return (getattr(address, "ipv4_mapped", None) or address).is_loopback
    return host == "localhost"


def _compute_session_id(token: str, cookie: str) -> str:
    """Return the stored id of the session with `cookie`. A change of the user's `token` ends the session."""
    return hmac.new(token.encode(errors="replace"), cookie.encode(errors="replace"), "sha256").hexdigest()


class AccessControl:
    """Authenticates requests against the users in `settings`. The methods that take a database block."""

    def __init__(self, settings: ConsoleSettings) -> None:
        self.session_lifetime_s = 3600 * settings.session_lifetime_h
        self._principals_by_token: dict[str, Principal] = {}
        for user in settings.users:
            token = read_secret(user.token, user.token_file) or ""
            if len(token) < MIN_TOKEN_LENGTH:
                raise UserError(f"The token of {user.name} is under {MIN_TOKEN_LENGTH} characters")
            if token in self._principals_by_token:
                raise UserError(f"{user.name} has the same token as another user")
            self._principals_by_token[token] = Principal(user.name, user.role == "controller")

    @property
    def has_tokens(self) -> bool:
        """Whether any user is configured."""
        return bool(self._principals_by_token)

    def start_session(self, database: Database, token: str, previous_cookie: str) -> str:
        """Return the cookie of a new session of `token` in `database`, and end that of `previous_cookie`."""
        self._get_principal(token)
        self.end_session(database, previous_cookie)
        cookie = secrets.token_urlsafe()
        with database.begin_transaction() as connection:
            session_id = _compute_session_id(token, cookie)
            sessions.create_session(connection, session_id, time.time(), self.session_lifetime_s)
        return cookie

    def end_session(self, database: Database, cookie: str) -> None:
        """Delete the session of `cookie` from `database`."""
        with database.begin_transaction() as connection:
            sessions.delete_sessions(connection, self._list_session_candidates(cookie))

    def authenticate_request(self, database: Database, request: web.Request) -> Principal:
        """Return the sender of `request`, whose session is in `database`, or raise `AccessDeniedError`."""
        if not self.has_tokens:
            # The Host header is checked too, to prevent DNS rebinding.
            is_local = is_loopback(request.remote) and is_loopback(_parse_host_name(request))
            if not is_local or any(header in request.headers for header in PROXY_HEADERS):
                raise AccessDeniedError(403, LOCAL_ONLY_MESSAGE)
            return Principal(None, can_write=True)
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return self._get_principal(token)
        if not (cookie := request.cookies.get(SESSION_COOKIE)):
            raise AccessDeniedError(401, TOKEN_REQUIRED_MESSAGE)
        candidates = self._list_session_candidates(cookie)
        with database.open_connection() as connection:
            if session_id := sessions.find_valid_session(connection, candidates, time.time()):
                return candidates[session_id]
        raise AccessDeniedError(401, "Your login has ended. Log in again to continue.")

    def _get_principal(self, token: str) -> Principal:
        for valid_token, principal in self._principals_by_token.items():
            if hmac.compare_digest(valid_token.encode(), token.encode(errors="replace")):
                return principal
        raise AccessDeniedError(401, TOKEN_REQUIRED_MESSAGE)

    def _list_session_candidates(self, cookie: str) -> dict[str, Principal]:
        """Return each user, keyed by the id that a session of that user with `cookie` would have."""
        return {
            _compute_session_id(token, cookie): principal
            for token, principal in self._principals_by_token.items()
        }


def _parse_host_name(request: web.Request) -> str | None:
    with suppress(ValueError):
        return urlsplit(f"//{request.headers.get('Host', '')}").hostname
    return None


def require_same_origin(request: web.Request) -> None:
    """Raise `AccessDeniedError` if `request` is cross-origin.

    Browsers send Sec-Fetch-Site or Origin with every POST. Other clients send neither, and are accepted.
    """
    fetch_site, origin = request.headers.get("Sec-Fetch-Site"), request.headers.get("Origin")
    is_same_origin = (
        fetch_site in ("same-origin", "none")
        if fetch_site
        else origin is None or origin.partition("://")[2] == request.host
    )
    if not is_same_origin:
        raise AccessDeniedError(403, "Cross-site write requests are not allowed.")
