"""The compiled matcher against the same rules written with plain dicts."""

from math import isnan, nan

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_lms.engine.labels.matching import OUTCOMES, Holds, Matcher

# An id, whether the row has a target, and whether it has nothing else.
ROWS = st.tuples(st.sampled_from([*"abcdefg", "x" * 99, None]), st.booleans(), st.booleans())


def plainly(rows, most, remembered, keeps_every_id):
    """The rows that are events, the event row of each label row, and the counts."""
    waiting, joined, events, pairs = {}, {}, [], {}
    counts = dict.fromkeys(OUTCOMES, 0)
    for row, (name, labelled, bare) in enumerate(rows):
        if name is None or not labelled:
            events.append(row)
        if name is None:
            continue
        if name in waiting and waiting[name][1] != labelled:
            first, _ = waiting.pop(name)
            pairs |= {row: first} if labelled else {first: row}
            counts["joined"] += 1
            joined[name] = None
        elif name in waiting or (labelled and name in joined):
            counts["repeated_labels" if labelled else "repeated_events"] += 1
        elif labelled and not bare:
            events.append(row)
            joined |= {name: None} if keeps_every_id else {}
        else:
            joined.pop(name, None)
            waiting[name] = row, labelled
        if len(joined) > remembered:
            del joined[next(iter(joined))]
        if len(waiting) > most:
            _, was_label = waiting.pop(next(iter(waiting)))
            counts["expired_labels" if was_label else "expired_events"] += 1
    return events, pairs, counts


def restored(matcher):
    other, records = Matcher(), np.arange(matcher.size)
    other.put(records, matcher.describe(records))
    other.reindex()
    other.outcomes |= matcher.outcomes
    return other


@settings(max_examples=300, deadline=None, derandomize=True)
@given(
    st.lists(st.lists(ROWS, min_size=1, max_size=12), max_size=8),
    st.tuples(st.integers(1, 5), st.integers(1, 4), st.booleans()),
    st.booleans(),
)
def test_any_batches_match_as_plain_dicts_do(batches, limits, restores):
    matcher, start, events, pairs, row_of = Matcher(), 0, [], {}, {}
    for batch in batches:
        ids, labelled, bare = (np.array(column, object) for column in zip(*batch, strict=True))
        targets = np.where(labelled, start + np.arange(len(batch)), nan)  # each names its row
        found = matcher.match(ids, targets, bare.astype(bool), limits)
        events += (start + found.events).tolist()
        for label, origin in zip(found.labels, found.origins, strict=True):
            pairs[start + label] = start + origin if origin >= 0 else row_of[-1 - origin]
        for row in found.events:
            if not labelled[row] and not isnan(found.targets[row]):
                pairs[found.targets[row]] = start + row
        row_of |= zip(found.records, start + found.waiting, strict=True)
        start += len(batch)
        assert matcher.count(Holds.EVENT) + matcher.count(Holds.LABEL) <= limits[0]
        assert matcher.size <= limits[0] + limits[1] + 12
        matcher = restored(matcher) if restores and matcher.size else matcher
    rows = [row for batch in batches for row in batch]
    assert (events, pairs, matcher.outcomes) == plainly(rows, *limits)
