"""Notice a topic that is not partitioned by the model's key, which --scale-out relies on.

Keys are compared exactly between the shards of one member. Between members, each shard publishes
the smallest hashes of its keys with its offsets: shards that share many keys share some of those.
"""

import hashlib
from collections.abc import Collection, Iterable, Mapping

from stream_lms.errors import UserError

SAMPLE_SIZE = 64  # 1.2 KB of the 4 KB that a broker keeps with an offset


class KeySample:
    def __init__(self) -> None:
        self.keys: dict[str, str] = {}  # by hash

    def add(self, keys: Collection[str]) -> None:
        if keys:
            hashed = {hashlib.blake2b(k.encode(), digest_size=8).hexdigest(): k for k in keys}
            self.keys = dict(sorted((self.keys | hashed).items())[:SAMPLE_SIZE])


def check_new_keys(shard: int, new: Iterable[str], live: Mapping[int, Collection[str]]) -> None:
    for other, keys in live.items():
        if other != shard and (shared := next(filter(keys.__contains__, new), None)) is not None:
            raise _split(shared, shard, other)


def check_samples(own: Mapping[int, KeySample], published: Mapping[int, Iterable[str]]) -> None:
    owners = {digest: (shard, key) for shard, s in own.items() for digest, key in s.keys.items()}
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
