"""Three brokers and a controller of their own, so that any two brokers may be down."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from kafka.errors import KafkaConnectionError

from .server import Broker, cluster_id, free_ports

# Kafka's defaults, which a single broker has to lower. Other topics get one replica by default.
REPLICATED = {
    "offsets.topic.replication.factor": 3,
    "transaction.state.log.replication.factor": 3,
    "transaction.state.log.min.isr": 2,
    "replica.lag.time.max.ms": 5000,
}


class Cluster:
    """Used like a `Broker`. `nodes` are the brokers, by id."""

    admin, create_topic, configure = Broker.admin, Broker.create_topic, Broker.configure
    replicas = 3

    def __enter__(self):
        identity, (controller, *ports) = cluster_id(), free_ports(4)
        shared = REPLICATED | {"controller.quorum.voters": f"0@127.0.0.1:{controller}"}

        def node(number):
            own = {"process.roles": "broker", "node.id": number}
            if number:
                own["listeners"] = f"PLAINTEXT://127.0.0.1:{ports[number - 1]}"
            else:
                own |= {"process.roles": "controller", "advertised.listeners": None}
                own["listeners"] = f"CONTROLLER://127.0.0.1:{controller}"
            server = Broker(port=ports[number - 1], settings=shared | own, cluster=identity)
            return running.enter_context(server)

        with ExitStack() as running:
            with ThreadPoolExecutor(4) as starting:
                _, *brokers = starting.map(node, range(4))
            self._running = running.pop_all()
        self.nodes = dict(enumerate(brokers, start=1))
        self.bootstrap = ",".join(broker.bootstrap for broker in brokers)
        return self

    def __exit__(self, *_):
        self._running.close()

    def _describe(self, topics=None):
        """A killed broker is listed until its session ends, and the client may choose to ask it."""
        deadline = time.monotonic() + 30
        while True:
            try:
                with self.admin() as admin:
                    return admin.describe_topics(topics)
            except KafkaConnectionError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.2)

    def partitions(self, topic):
        return self._describe([topic])[0]["partitions"]

    def in_sync(self):
        partitions = [p for topic in self._describe() for p in topic["partitions"]]
        return all(len(p["isr_nodes"]) == len(p["replica_nodes"]) for p in partitions)
