"""Brokers that throttle, freeze, lose records or refuse."""

import signal
import socket
import time
from contextlib import suppress
from types import SimpleNamespace

import pytest
from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ACLResourcePatternType,
    ResourcePattern,
    ResourceType,
)
from kafka.protocol.consumer import IsolationLevel

from stream_lms.consumers.stores import reading
from stream_lms.errors import UserError
from tests.broker import Broker
from tests.broker.cluster import Cluster
from tests.broker.reading import compacted_keys
from tests.consumers.running import (
    KEYED,
    PATIENCE,
    Process,
    Running,
    events,
    exported,
    fed,
    predictions,
    run_to_end,
    send,
    wait_for,
    weights,
)

pytestmark = pytest.mark.soak


def logging_in(broker):
    login = ["--sasl-username", broker.username, "--sasl-password", broker.password]
    return [*login, "--tls-ca", broker.certificate, "--target", "y", "--model", "lms"]


def as_user(broker):
    return SimpleNamespace(bootstrap=broker.sasl_bootstrap)


class TestThreeBrokers:
    @pytest.fixture(scope="class")
    @classmethod
    def cluster(cls):
        with Cluster() as cluster:
            yield cluster

    def test_what_it_creates_is_replicated_as_its_input_is(self, cluster):
        topic = cluster.create_topic()
        send(cluster, topic, events(5))
        run_to_end(cluster, topic, group=topic, output_topic="out", dead_letter_topic="dead")
        for name in f"{topic}-state", f"{topic}-state-snapshots", "out", "dead":
            assert [len(p["replica_nodes"]) for p in cluster.partitions(name)] == [3]

    @pytest.mark.parametrize("frozen", [1, 2, 3])
    def test_a_frozen_bootstrap_broker_costs_seconds(self, cluster, tmp_path, frozen):
        topic = cluster.create_topic()
        send(cluster, topic, events(5))
        run_to_end(cluster, topic)
        send(cluster, topic, events(5))
        cluster.nodes[frozen].signal(signal.SIGSTOP)
        try:
            began = time.monotonic()
            with Process(
                cluster, topic, tmp_path / "log", "--target", "y", "--model", "lms"
            ) as run:
                wait_for(lambda: run.learned == 10, patience=20)
            print(f"\nlearning after {time.monotonic() - began:.1f} s")
        finally:
            cluster.nodes[frozen].signal(signal.SIGCONT)
            wait_for(cluster.in_sync)

    @pytest.mark.parametrize("running", [False, True])
    def test_an_unclean_election_stops_it_until_told_to_go_on(self, cluster, tmp_path, running):
        topic, folder = f"unclean-{running}", {"state_dir": str(tmp_path)}
        shape = {"assignments": {0: [1, 2]}, "configs": {"unclean.leader.election.enable": "true"}}
        with cluster.admin() as admin:
            admin.create_topics({topic: shape}, wait_for_metadata=True)
        send(cluster, topic, events(100))
        cluster.nodes[2].stop()
        send(cluster, topic, events(1000))
        with Running(cluster, topic, **folder) as consumer:
            consumer.wait_to_learn(1100)
            if not running:
                consumer.stop()
            cluster.nodes[1].stop(kill=True)
            cluster.nodes[2].start()
            wait_for(lambda: cluster.partitions(topic)[0]["leader_id"] == 2)
            send(cluster, topic, events(1500))
            if running:
                with pytest.raises(UserError, match=r"cut back to offset 100.*--skip-lost"):
                    consumer.result()
        cluster.nodes[1].start()
        with pytest.raises(UserError, match=r"cut back to offset 100.*--skip-lost"):
            run_to_end(cluster, topic, **folder)
        assert run_to_end(cluster, topic, skip_lost=True, **folder)["learned"] == 2600
        assert run_to_end(cluster, topic, **folder)["learned"] == 2600


def test_under_a_quota_of_a_megabyte_a_second_a_backlog_is_cleared():
    with Broker() as broker:
        topic, rows = broker.create_topic(), events(1000) * 400
        send(broker, topic, rows)
        broker.set_quota("stream-lms", 1 << 20)
        began = time.monotonic()
        with Running(broker, topic, output_topic="out", until_end=True) as running:
            assert running.result()["learned"] == len(rows)
        seconds = time.monotonic() - began
        assert seconds > 40, "the quota did not bind"
        assert [p["offset"] for p in predictions(broker, "out")] == list(range(len(rows)))
        print(f"\n{seconds:.0f} s, {running.health.checkpoint_failures} failed checkpoints")


def test_a_link_that_accepts_and_closes_is_backed_off_from(tmp_path):
    with Broker(secure=True, sasl_protocol="SASL_PLAINTEXT") as broker:
        login = ["--sasl-username", broker.username, "--sasl-password", broker.password, "--no-tls"]
        topic, accepted = broker.create_topic(), 0
        port = int(broker.sasl_bootstrap.split(":")[1])
        with Process(as_user(broker), topic, tmp_path / "log", *login, "--target", "y") as run:
            wait_for(lambda: run.get("/readyz")[0] == 200)
            broker.stop(kill=True)
            with socket.create_server(("127.0.0.1", port)) as link:
                link.settimeout(0.1)
                deadline = time.monotonic() + 20
                while time.monotonic() < deadline:
                    with suppress(TimeoutError):
                        link.accept()[0].close()
                        accepted += 1
                assert run.get("/readyz")[0] == 503
    print(f"\n{accepted / 20:.1f} connections a second")
    assert 0 < accepted < 20 * 20  # four clients, each at most once a second after a few tries


def test_the_documented_acls_suffice_and_a_check_that_they_forbid_is_warned_of(tmp_path):
    settings = {"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer"}
    with Broker(secure=True, settings=settings | {"super.users": "User:ANONYMOUS"}) as broker:

        def allow(kind, name, operations, pattern=ACLResourcePatternType.LITERAL):
            resource, user = ResourcePattern(kind, name, pattern), f"User:{broker.username}"
            rules = [
                (ACLOperation[o], ACLPermissionType.ALLOW, resource) for o in operations.split()
            ]
            with broker.admin() as admin:
                assert not admin.create_acls([ACL(user, "*", *rule) for rule in rules])["failed"]

        def consume(log):
            arguments = *logging_in(broker), "--group", "g", "--output-topic", "out", "--until-end"
            with Process(as_user(broker), "in", tmp_path / log, *arguments) as run:
                run.popen.communicate(timeout=PATIENCE)
            return run.popen.returncode, run.log.read_text()

        for name in "in", "out", "g-state":
            broker.create_topic(name)
        send(broker, "in", events(5))
        for name, operations in {"in": "READ", "out": "WRITE", "g-state": "READ WRITE"}.items():
            allow(ResourceType.TOPIC, name, operations)
        allow(ResourceType.GROUP, "g", "READ")
        allow(ResourceType.TRANSACTIONAL_ID, "g-", "WRITE", ACLResourcePatternType.PREFIXED)
        status, log = consume("least")
        assert (status, len(predictions(broker, "out"))) == (0, 5), log
        assert "Cannot check cleanup.policy of topic 'g-state' without DescribeConfigs" in log
        assert "No snapshots will be kept" in log

        allow(ResourceType.TOPIC, "out", "DESCRIBE_CONFIGS")
        whole = "READ WRITE CREATE DESCRIBE_CONFIGS"
        allow(ResourceType.TOPIC, "g-state", whole, ACLResourcePatternType.PREFIXED)
        status, log = consume("documented")
        assert status == 2
        assert "set cleanup.policy=compact" in log
        broker.configure("g-state", {"cleanup.policy": "compact"})
        status, log = consume("mended")
        assert (status, '"warning"' in log) == (0, False), log


def test_a_restore_that_outlasts_the_retention_of_deletions(tmp_path, monkeypatch):
    """Pages are deleted, and compaction passes twice, in the middle of a read."""
    eager = {"cleanup.policy": "compact", "segment.ms": "1", "delete.retention.ms": "0"}
    with Broker() as broker:
        topic, rows = broker.create_topic(), events(2000, keys=20)
        state = f"stream-lms-{topic}-state"
        broker.create_topic(state, configs=eager | {"min.cleanable.dirty.ratio": "0"})
        with Running(broker, topic, KEYED, output_topic="out") as running:
            for count in range(1, 11):  # a page for each key
                send(broker, topic, rows[count - 1 : count])
                running.wait_to_learn(count)
            read, last = reading.TopicReader.records, compacted_keys(broker, state)[-1][0]

            def slowly(reader, ends):
                monkeypatch.undo()
                yield from read(reader, ends)
                for count in range(210, 2011, 200):
                    send(broker, topic, rows[count - 200 : count])
                    running.wait_to_learn(min(count, len(rows)))
                    time.sleep(1)  # the cleaner looks twice a second
                assert all(
                    key != b"manifest" for at, key in compacted_keys(broker, state) if at <= last
                )
                yield from read(reader, reader.ends(IsolationLevel.READ_COMMITTED))

            monkeypatch.setattr(reading.TopicReader, "records", slowly)
            assert weights(exported(broker, tmp_path, topic)) == weights(fed(KEYED, rows)[0].model)
