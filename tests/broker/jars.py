"""Fetch Apache Kafka's jars with Maven, once for each version of pom.xml."""

import hashlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

POM = Path(__file__).with_name("pom.xml")


class BrokerUnavailable(RuntimeError):
    """This machine cannot run Apache Kafka. The message says what it lacks."""


def require(program):
    if shutil.which(program) is None:
        raise BrokerUnavailable(
            f"Apache Kafka needs Java 17+, Maven and OpenSSL, and `{program}` is not on the PATH"
        )
    return program


def classpath():
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "stream-lms"
    jars = cache / f"kafka-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}"
    if not jars.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            fetched = Path(scratch) / "jars"
            goal = ["dependency:copy-dependencies", f"-DoutputDirectory={fetched}"]
            maven = subprocess.run(
                [require("mvn"), "-B", "-q", "-f", POM, *goal], capture_output=True, text=True
            )
            if maven.returncode:
                raise BrokerUnavailable(f"Maven could not fetch Apache Kafka: {maven.stdout[:500]}")
            if not jars.exists():  # another test run may have got there first
                fetched.rename(jars)
    return str(jars / "*")
