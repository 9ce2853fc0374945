"""The broker that the tests share: an open listener, two secured ones, ACLs and a topic policy."""

import base64
import json
import shutil
import subprocess
import time
from pathlib import Path

from tests.support.broker import KAFKA_SCRIPT_PATH, Broker, KafkaUnavailableError, find_free_port

USERNAME, PASSWORD = "watch", "made-up-for-this-test"
TOKEN_ISSUER, TOKEN_AUDIENCE = "test-issuer", "kafka"
MAX_SESSION_TIMEOUT_S = 29  # one less than `session_timeout_s` allows
SECURITY_PACKAGE = "org.apache.kafka.common.security"


def encode_base64url(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


class SecuredBroker(Broker):
    """`address` needs no login, `sasl_address` needs SASL over TLS, and `mutual_tls_address` a certificate.

    Every login is the user USERNAME, who has only the ACLs that a test grants.
    """

    def __init__(self, directory):
        super().__init__(directory)
        self.sasl_address, self.mutual_tls_address = (f"127.0.0.1:{find_free_port()}" for _ in range(2))
        jwks_url, sasl = (self.directory / "jwks.json").as_uri(), "listener.name.sasl_ssl"
        self.environment = {
            "KAFKA_SCRAM": f"SCRAM-SHA-512=[name={USERNAME},password={PASSWORD}]",
            "KAFKA_CLASSPATH": str(self.directory),
            "JDK_JAVA_OPTIONS": f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={jwks_url}",
        }
        self.properties += [
            f"listeners=PLAINTEXT://{self.address},CONTROLLER://127.0.0.1:{self.controller_port},"
            f"SASL_SSL://{self.sasl_address},SSL://{self.mutual_tls_address}",
            "ssl.keystore.type=PEM",
            f"ssl.keystore.location={self.directory / 'keystore.pem'}",
            "ssl.truststore.type=PEM",
            f"ssl.truststore.location={self.directory / 'ca.pem'}",
            "listener.name.ssl.ssl.client.auth=required",
            "ssl.principal.mapping.rules=RULE:^CN=(.*)$/$1/",
            f"{sasl}.sasl.enabled.mechanisms=SCRAM-SHA-512,PLAIN,OAUTHBEARER",
            f"{sasl}.scram-sha-512.sasl.jaas.config={SECURITY_PACKAGE}.scram.ScramLoginModule required;",
            f"{sasl}.plain.sasl.jaas.config={SECURITY_PACKAGE}.plain.PlainLoginModule required "
            f'user_{USERNAME}="{PASSWORD}";',
            f"{sasl}.oauthbearer.sasl.jaas.config={SECURITY_PACKAGE}.oauthbearer.OAuthBearerLoginModule "
            "required;",
            f"{sasl}.oauthbearer.sasl.server.callback.handler.class="
            f"{SECURITY_PACKAGE}.oauthbearer.OAuthBearerValidatorCallbackHandler",
            f"sasl.oauthbearer.jwks.endpoint.url={jwks_url}",
            f"sasl.oauthbearer.expected.issuer={TOKEN_ISSUER}",
            f"sasl.oauthbearer.expected.audience={TOKEN_AUDIENCE}",
            "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users=User:ANONYMOUS",
            "create.topic.policy.class.name=TopicPolicy",
            f"group.max.session.timeout.ms={MAX_SESSION_TIMEOUT_S * 1000}",
        ]

    def __enter__(self):
        if not all(map(shutil.which, ("javac", "mvn", "openssl"))):
            raise KafkaUnavailableError("A secured broker needs JDK 25, Maven and openssl on PATH")
        classpath = subprocess.check_output([KAFKA_SCRIPT_PATH, "--classpath"], text=True).strip()
        source_path = Path(__file__).with_name("TopicPolicy.java")
        subprocess.run(
            ["javac", "-proc:none", "-cp", classpath, "-d", self.directory, source_path], check=True
        )
        self._create_certificates()
        self._create_token_key()
        return super().__enter__()

    def issue_token(self, lifetime_s=3600, audience=TOKEN_AUDIENCE):
        """Return a signed JWT for USERNAME and `audience` that expires after `lifetime_s`."""
        now_s = int(time.time())
        claims = {
            "iss": TOKEN_ISSUER,
            "aud": audience,
            "sub": USERNAME,
            "iat": now_s,
            "exp": now_s + lifetime_s,
        }
        header = {"alg": "RS256", "kid": "test"}
        message = ".".join(encode_base64url(json.dumps(part).encode()) for part in (header, claims))
        signature = self._run_openssl("dgst -sha256 -sign token.key", message.encode())
        return f"{message}.{encode_base64url(signature)}"

    def _run_openssl(self, arguments, stdin=b""):
        command = ["openssl", *arguments.split()]
        return subprocess.run(
            command, cwd=self.directory, input=stdin, check=True, capture_output=True
        ).stdout

    def _create_certificates(self):
        """Create two CAs with no key usage extension, and certificates for the broker and a client."""
        signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:false"
        for name, options in {
            "ca": "",
            "other-ca": "",
            "broker": f"{signed} -addext subjectAltName=IP:127.0.0.1",
            USERNAME: signed,
        }.items():
            self._run_openssl(
                f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN={name} "
                f"-keyout {name}.key -out {name}.pem {options}"
            )
        parts = [(self.directory / name).read_text() for name in ("broker.key", "broker.pem")]
        (self.directory / "keystore.pem").write_text("".join(parts))

    def _create_token_key(self):
        self._run_openssl("genrsa -out token.key 2048")
        modulus = self._run_openssl("rsa -in token.key -noout -modulus").decode().removeprefix("Modulus=")
        key = {"kty": "RSA", "kid": "test", "e": "AQAB", "n": encode_base64url(bytes.fromhex(modulus))}
        (self.directory / "jwks.json").write_text(json.dumps({"keys": [key]}))
