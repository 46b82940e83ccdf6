"""One KRaft node that is both broker and controller."""

import base64
import contextlib
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

from kafka import KafkaAdminClient
from kafka.admin import ConfigResource

from .jars import classpath, require

STARTUP_SECONDS = 180
JVM = ["-Xms64m", "-Xmx512m", "-XX:+UseSerialGC", "-XX:-UsePerfData"]
QUICK_START = ["-XX:TieredStopAtLevel=1"]

SETTINGS = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 500,
    # After a kill, the controller waits out the old session before it admits the broker again.
    "broker.session.timeout.ms": 3000,
    "broker.heartbeat.interval.ms": 250,
    "log.cleaner.backoff.ms": 500,
    "log.cleaner.dedupe.buffer.size": 8 << 20,
    "log.index.size.max.bytes": 1 << 20,
    "num.network.threads": 2,
    "num.io.threads": 2,
}


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [held.getsockname()[1] for held in sockets]


def make_certificate(key, certificate):
    """Write a self-signed certificate for 127.0.0.1, and its key."""
    request = "req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=stream-lms"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(
        [require("openssl"), *request.split(), *names, "-keyout", key, "-out", certificate],
        check=True,
        capture_output=True,
    )


def cluster_id():
    return base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")


class Broker:
    """Starts on entering a `with` block; leaving it stops the broker and deletes its data.

    With `secure`, it also listens on `sasl_bootstrap` (SASL over TLS: PLAIN and both SCRAMs, for
    `username` and `password`, and OAUTHBEARER for any unsigned token) and
    `tls_bootstrap` (TLS that demands a client certificate).
    `certificate` and `key` serve both ends. `optimise` trades start-up time for throughput.
    """

    username, replicas = "learner", 1

    def __init__(
        self,
        *,
        port=None,
        secure=False,
        optimise=False,
        settings=None,
        cluster=None,
        sasl_protocol="SASL_SSL",
    ):
        self._java = [require("java"), *JVM, *([] if optimise else QUICK_START), "-cp", classpath()]
        self.folder = Path(tempfile.mkdtemp(prefix="stream-lms-kafka-"))
        self.log = self.folder / "broker.log"
        self.key, self.certificate = self.folder / "key.pem", self.folder / "certificate.pem"
        self.password = f"secret-{uuid.uuid4().hex}"
        self._process = None
        self._properties = self.folder / "server.properties"

        plain, controller, sasl, tls = free_ports(4)
        self.bootstrap, self.sasl_bootstrap, self.tls_bootstrap = (
            f"127.0.0.1:{number}" for number in (port or plain, sasl, tls)
        )
        listeners = f"PLAINTEXT://{self.bootstrap}"
        if secure:
            listeners += f",SASL_SSL://{self.sasl_bootstrap},SSL://{self.tls_bootstrap}"
        properties = {
            **SETTINGS,
            "log.dirs": self.folder / "data",
            "listeners": f"{listeners},CONTROLLER://127.0.0.1:{controller}",
            "advertised.listeners": listeners,
            "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,"
            f"SASL_SSL:{sasl_protocol},SSL:SSL",
            "controller.quorum.voters": f"1@127.0.0.1:{controller}",
            **(self._security() if secure else {}),
            **(settings or {}),
        }
        lines = (f"{name}={value}\n" for name, value in properties.items() if value is not None)
        self._properties.write_text("".join(lines))
        self._format(cluster or cluster_id())

    def _security(self):
        make_certificate(self.key, self.certificate)
        keystore = self.folder / "keystore.pem"
        keystore.write_text(self.key.read_text() + self.certificate.read_text())
        jaas = "listener.name.sasl_ssl.{}.sasl.jaas.config".format
        modules = "org.apache.kafka.common.security"
        return {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": keystore,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.certificate,
            "listener.name.ssl.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
            "listener.name.sasl_ssl.oauthbearer.connections.max.reauth.ms": 3_600_000,
            jaas("oauthbearer"): f"{modules}.oauthbearer.OAuthBearerLoginModule required;",
            jaas("plain"): f"{modules}.plain.PlainLoginModule required "
            f'user_{self.username}="{self.password}";',
            jaas("scram-sha-256"): f"{modules}.scram.ScramLoginModule required;",
            jaas("scram-sha-512"): f"{modules}.scram.ScramLoginModule required;",
        }

    def _format(self, cluster):
        users = [
            f"--add-scram=SCRAM-SHA-{bits}=[name={self.username},password={self.password}]"
            for bits in (256, 512)
        ]
        options = [f"--cluster-id={cluster}", f"--config={self._properties}", *users]
        self.java("kafka.tools.StorageTool", "format", *options)

    def java(self, *arguments):
        """Run a class or a source file with Kafka's jars, and return what it printed."""
        done = subprocess.run([*self._java, *arguments], capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{arguments[0]} failed:\n{done.stdout}{done.stderr[-3000:]}")
        return done.stdout

    def start(self):
        """Start the broker, or start it again on the same ports and data, and wait for it."""
        with self.log.open("w") as log:
            self._process = subprocess.Popen(
                [*self._java, "kafka.Kafka", self._properties], stdout=log, stderr=log
            )
        deadline = time.monotonic() + STARTUP_SECONDS
        while "Kafka Server started" not in (said := self.log.read_text()):
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.stop(kill=True)
                raise RuntimeError(f"Apache Kafka did not start:\n{said[-3000:]}")
            time.sleep(0.1)

    def stop(self, *, kill=False):
        if self._process is not None:
            (self._process.kill if kill else self._process.terminate)()
            self._process.wait()
            self._process = None

    def signal(self, number):
        self._process.send_signal(number)

    def restart(self, *, kill=False):
        self.stop(kill=kill)
        self.start()

    def admin(self):
        return KafkaAdminClient(bootstrap_servers=self.bootstrap)

    def create_topic(self, name=None, partitions=1, configs=None):
        """Create a topic, under a fresh name unless given one, and return the name."""
        name = name or f"topic-{uuid.uuid4().hex[:8]}"
        shape = {
            "num_partitions": partitions,
            "replication_factor": self.replicas,
            "configs": configs or {},
        }
        with self.admin() as admin:
            admin.create_topics({name: shape}, wait_for_metadata=True)
        return name

    def configure(self, topic, configs):
        with self.admin() as admin:
            admin.alter_configs([ConfigResource("TOPIC", topic, configs)])

    def set_quota(self, client, bytes_a_second):
        entity = "--entity-type", "clients", "--entity-name", client
        change = "--alter", "--add-config", f"producer_byte_rate={bytes_a_second}"
        self.java(
            "kafka.admin.ConfigCommand", "--bootstrap-server", self.bootstrap, *entity, *change
        )

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop(kill=True)
        shutil.rmtree(self.folder)
