from hypothesis import given, settings
from hypothesis import strategies as st

from stream_lms.consumers.broker.groups import Claim, share


def test_the_owner_keeps_its_shard_when_a_standby_joins():
    assert share([0], {"a": Claim(), "z": Claim(4, (0,))}) == {"a": [], "z": [0]}


def test_a_member_back_from_an_older_generation_does_not_take_the_shard_back():
    assert share([0], {"a": Claim(3, (0,)), "z": Claim(4, (0,))}) == {"a": [], "z": [0]}


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 12), st.lists(st.sets(st.sampled_from("abcde"), min_size=1), max_size=6))
def test_shards_are_spread_evenly_and_as_few_move_as_can(shards, memberships):
    owned = {}
    for generation, members in enumerate(memberships):
        claims = {m: Claim(generation, tuple(owned[m])) if m in owned else Claim() for m in members}
        owned = share(range(shards), claims)

        assert sorted(shard for mine in owned.values() for shard in mine) == list(range(shards))
        sizes = sorted(map(len, owned.values()))
        assert sizes[-1] - sizes[0] <= 1
        could_keep = map(min, sizes, sorted(len(claim.shards) for claim in claims.values()))
        kept = sum(len({*owned[member]} & {*claims[member].shards}) for member in members)
        assert kept == sum(could_keep)
