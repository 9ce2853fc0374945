"""aiokafka's TLS and SASL options, and the explanation of a failed login."""

import ssl
from functools import cache
from typing import Any

import msgspec
from aiokafka.errors import KafkaError, SaslAuthenticationFailed, UnsupportedSaslMechanismError

from enginewatch.agent.config.kafka import KafkaSettings
from enginewatch.agent.kafka.aiokafka_internals import patch_oauth_rejection
from enginewatch.agent.kafka.oauth import TokenProvider, TokenRefusedError
from enginewatch.agent.runtime.secrets import read_secret
from enginewatch.errors import UserError

_token_providers: dict[bytes, TokenProvider] = {}  # keyed by the encoded settings


@cache
def _load_tls_context(
    ca_file: str | None,
    cert_file: str | None = None,
    key_file: str | None = None,
    *,
    trust_system_store: bool = False,
) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=ca_file)
        if trust_system_store:
            context.load_default_certs()
        if cert_file:
            context.load_cert_chain(cert_file, key_file)
    except OSError as error:
        files = ", ".join(filter(None, (ca_file, cert_file, key_file)))
        raise UserError(f"Cannot load the TLS files {files}: {error.strerror}") from error
    if ca_file:
        # Strict mode rejects a CA without a key usage extension, which `openssl req -x509` omits. The chain
        # and the host name are still verified.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def _get_token_provider(settings: KafkaSettings) -> TokenProvider:
    """Return the provider that all clients with `settings` share, so that they share its token."""
    tls_context = _load_tls_context(settings.ca_file, trust_system_store=True)
    return _token_providers.setdefault(msgspec.json.encode(settings), TokenProvider(settings, tls_context))


def build_security_options(settings: KafkaSettings) -> dict[str, Any]:
    """Return aiokafka's TLS and SASL options for `settings`."""
    options: dict[str, Any] = {"security_protocol": settings.security_protocol}
    if settings.security_protocol.endswith("SSL"):
        options["ssl_context"] = _load_tls_context(settings.ca_file, settings.cert_file, settings.key_file)
    if not settings.security_protocol.startswith("SASL"):
        return options
    options["sasl_mechanism"] = settings.sasl_mechanism
    if settings.sasl_mechanism == "OAUTHBEARER":
        patch_oauth_rejection()
        return options | {"sasl_oauth_token_provider": _get_token_provider(settings)}
    # The file is read on every call, so that the password can be rotated.
    password = read_secret(settings.password, settings.password_file)
    return options | {"sasl_plain_username": settings.username, "sasl_plain_password": password}


def explain_login_error(settings: KafkaSettings, address: str, error: OSError | KafkaError) -> str | None:
    """Return the cause of `error` from the broker at `address`, or None if a retry may succeed."""
    if isinstance(error, TokenRefusedError):
        return str(error.args[0])
    if isinstance(error, SaslAuthenticationFailed | UnsupportedSaslMechanismError):
        if settings.sasl_mechanism == "OAUTHBEARER":
            return (
                f"Kafka at {address} refused the OAUTHBEARER login: check the token's issuer, audience and "
                "expiry, oauth_extensions and sasl_mechanism"
            )
        return (
            f"Kafka at {address} refused the {settings.sasl_mechanism} login of {settings.username!r}: "
            "check the username, password and sasl_mechanism"
        )
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"The certificate of Kafka at {address} is not trusted ({error.verify_message}): check ca_file"
    if isinstance(error, FileNotFoundError | IsADirectoryError) and settings.sasl_mechanism == "OAUTHBEARER":
        return f"Cannot read {error.filename}: {error.strerror}"
    # With TLS 1.3, the broker's alert follows the handshake and fails the first request.
    tls_error = error if isinstance(error, ssl.SSLError) else error.__cause__
    if isinstance(tls_error, ssl.SSLError) and "CERTIFICATE" in (tls_error.reason or ""):
        return f"Kafka at {address} refused the client certificate ({tls_error.reason}): check cert_file"
    return None
