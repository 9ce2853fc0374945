"""The `[kafka]` and `[worker]` tables of the settings file."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from enginewatch.agent.runtime.logs import LogFormat

Seconds = Annotated[float, Meta(ge=1, le=86_400)]


class KafkaSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """The connection to Kafka, and the topics that enginewatch creates."""

    brokers: Annotated[str, Meta(min_length=1, description="`HOST:PORT`, separated by commas.")] = (
        "127.0.0.1:9092"
    )
    prefix: Annotated[
        str,
        Meta(
            pattern=r"^[A-Za-z0-9._-]{1,200}$",
            description="The prefix of topics, groups and transactional ids. Each deployment needs its own.",
        ),
    ] = "enginewatch"
    partitions: Annotated[
        int, Meta(ge=1, le=1024, description="Partitions of new topics, and so the maximum worker count.")
    ] = 6
    replication_factor: Annotated[
        Annotated[int, Meta(ge=1)] | None,
        Meta(description="Replicas of new topics. If unset, the broker count, up to 3."),
    ] = None
    wait_s: Annotated[
        Seconds,
        Meta(description="The timeout for a broker at startup, and for acknowledgements in `publish`."),
    ] = 120.0
    session_timeout_s: Annotated[
        float, Meta(ge=1, le=30, description="The time until a failed worker's partitions are reassigned.")
    ] = 10.0

    security_protocol: Annotated[
        Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"],
        Meta(description="SASL requires `username` and a password, or `oauth_token_file`."),
    ] = "PLAINTEXT"
    ca_file: Annotated[
        str | None, Meta(description="CA certificates. If unset, the system's trust store.")
    ] = None
    cert_file: Annotated[str | None, Meta(description="The client certificate, for mutual TLS.")] = None
    key_file: Annotated[str | None, Meta(description="The private key of `cert_file`.")] = None
    sasl_mechanism: Annotated[
        Literal["SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN", "OAUTHBEARER"],
        Meta(description="The SASL authentication mechanism."),
    ] = "SCRAM-SHA-512"
    username: Annotated[str | None, Meta(description="The SASL user name, or the OAuth client id.")] = None
    password: Annotated[str | None, Meta(description="The SASL password, or the OAuth client secret.")] = None
    password_file: Annotated[str | None, Meta(description="A file that contains the password.")] = None
    oauth_token_url: Annotated[
        Annotated[str, Meta(pattern=r"^https?://[^\s/@]+(/[!-~]*)?$")] | None,
        Meta(description="The token endpoint, for OAUTHBEARER with the client credentials grant."),
    ] = None
    oauth_scope: Annotated[str | None, Meta(description="The scope to request from `oauth_token_url`.")] = (
        None
    )
    oauth_token_file: Annotated[
        str | None, Meta(description="A file with an OAUTHBEARER token, which is read for each connection.")
    ] = None
    oauth_extensions: Annotated[
        dict[Annotated[str, Meta(pattern=r"^[A-Za-z]+$")], Annotated[str, Meta(pattern=r"^[ -~]+$")]],
        Meta(description="SASL extensions, such as Confluent Cloud's `logicalCluster` and `identityPoolId`."),
    ] = {}

    def __post_init__(self) -> None:
        # Reject credentials that security_protocol would ignore: the connection would be unprotected.
        password_count = (self.password is not None) + (self.password_file is not None)
        if self.sasl_mechanism != "OAUTHBEARER":
            if self.oauth_token_url or self.oauth_token_file or self.oauth_scope or self.oauth_extensions:
                raise ValueError("an oauth setting needs sasl_mechanism OAUTHBEARER")
        elif not self.security_protocol.startswith("SASL"):
            raise ValueError("OAUTHBEARER needs security_protocol SASL_SSL or SASL_PLAINTEXT")
        elif bool(self.oauth_token_url) == bool(self.oauth_token_file):
            raise ValueError("OAUTHBEARER needs either oauth_token_url or oauth_token_file")
        if self.oauth_token_file:
            if self.username or password_count or self.oauth_scope:
                raise ValueError("a username, password or oauth_scope needs oauth_token_url")
        elif self.security_protocol.startswith("SASL"):
            if not self.username or password_count != 1:
                raise ValueError("SASL needs a username, and either password or password_file")
        elif self.username or password_count:
            raise ValueError("a username or password needs security_protocol SASL_SSL or SASL_PLAINTEXT")
        if (self.ca_file or self.cert_file) and not self.security_protocol.endswith("SSL"):
            raise ValueError("ca_file and cert_file need security_protocol SSL or SASL_SSL")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file")

    def __repr__(self) -> str:
        # The representation omits the password.
        return f"KafkaSettings(brokers={self.brokers!r}, prefix={self.prefix!r}, ...)"


class WorkerSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """The worker process that `run` starts."""

    host: Annotated[str, Meta(description="The address of the console, `/metrics` and `/healthz`.")] = (
        "127.0.0.1"
    )
    port: Annotated[
        int, Meta(ge=1, le=65_535, description="The port of the console, `/metrics` and `/healthz`.")
    ] = 6066
    data: Annotated[
        str | None,
        Meta(description="The directory of the desk's SQLite database. If unset, the user data directory."),
    ] = None
    commit_interval_ms: Annotated[
        float,
        Meta(
            ge=0,
            le=500,
            description="The minimum interval of a partition's commits. It trades latency for CPU time.",
        ),
    ] = 40.0
    stall_s: Annotated[
        Seconds, Meta(description="The time without progress until a stage is unhealthy and reconnects.")
    ] = 30.0
    give_up_s: Annotated[
        Seconds, Meta(description="The time without progress until the worker exits with status 1.")
    ] = 300.0
    retire_after_days: Annotated[
        float,
        Meta(
            gt=0,
            description="The idle time until an aircraft's state is deleted, unless it has an open alert.",
        ),
    ] = 400.0
    memory_limit_mib: Annotated[
        Annotated[int, Meta(ge=1)] | None,
        Meta(description="`max_aircraft` is lowered to fit it. If unset, the container's or the machine's."),
    ] = None
    max_exported_aircraft: Annotated[
        int, Meta(ge=0, description="The maximum number of aircraft with per-engine series in `/metrics`.")
    ] = 10_000
    log_format: Annotated[
        LogFormat, Meta(description="`json` writes one object per line. It also applies to `publish`.")
    ] = "text"
