"""Notice a topic that is not partitioned by the model's key, which --scale-out relies on.

Keys are compared exactly between the shards of one member. Between members, each shard publishes
the smallest hashes of its keys with its offsets: shards that share many keys share some of those.
"""

import hashlib
from collections.abc import Collection, Iterable, Mapping

from stream_lms.errors import UserError

SAMPLE_SIZE = 64  # 1.2 KB of the 4 KB that a broker keeps with an offset


class SeenKeys:
    def __init__(self, keys: Collection[str] = ()) -> None:
        self.all: set[str] = set()
        self.sample: dict[str, str] = {}  # by hash
        self.add(keys)

    def add(self, keys: Collection[str]) -> None:
        self.all.update(keys)
        hashed = {hashlib.blake2b(key.encode(), digest_size=8).hexdigest(): key for key in keys}
        self.sample = dict(sorted((self.sample | hashed).items())[:SAMPLE_SIZE])


def check_new_keys(shard: int, new: Collection[str], own: Mapping[int, SeenKeys]) -> None:
    for other, keys in own.items():
        if other != shard and (shared := keys.all.intersection(new)):
            raise _split(min(shared), shard, other)


def check_samples(own: Mapping[int, SeenKeys], published: Mapping[int, Iterable[str]]) -> None:
    owners = {digest: (n, key) for n, keys in own.items() for digest, key in keys.sample.items()}
    for other, digests in published.items():
        for shard, key in filter(None, map(owners.get, digests)):
            if shard != other:
                raise _split(key, shard, other)


def _split(key: str, *partitions: int) -> UserError:
    return UserError(
        f"--scale-out needs the topic partitioned by the model's key, but key {key!r} is in "
        f"partitions {min(partitions)} and {max(partitions)}. Key the messages by that field, or "
        "leave out --scale-out (with a new --group), which is right for any partitioning."
    )
