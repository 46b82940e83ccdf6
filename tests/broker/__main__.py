"""Run a broker until interrupted: `python -m tests.broker`."""

import argparse
import contextlib
import signal
import sys

from . import Broker, BrokerUnavailable


def main():
    parser = argparse.ArgumentParser(description="Run a throwaway Apache Kafka on loopback.")
    parser.add_argument("--port", type=int, default=9092)
    port = parser.parse_args().port
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with contextlib.suppress(KeyboardInterrupt), Broker(port=port, optimise=True) as broker:
            print(f"Apache Kafka is at {broker.bootstrap}. Ctrl-C deletes it.", flush=True)
            signal.pause()
    except BrokerUnavailable as reason:
        sys.exit(str(reason))


if __name__ == "__main__":
    main()
