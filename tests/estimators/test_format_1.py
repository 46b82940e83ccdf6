"""Models of format 1 that are wider than today's block. Each learned `rows(width, 0)`."""

from pathlib import Path

import numpy as np
import pytest

from stream_lms import load, snapshots
from stream_lms.kernels.layout import field_view
from tests.estimators.streams import rms


def rows(width, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(5, 2, (4000, width))
    return X, X @ np.cos(np.arange(width)) + 100 + 0.3 * rng.standard_normal(len(X))


@pytest.mark.parametrize(("kind", "width"), [("LMSRegressor", 130), ("AdaptiveRegressor", 260)])
def test_features_past_the_block_keep_their_weights_and_scales(kind, width):
    path = Path(__file__).parent / "stored" / f"{kind}-{width}.model"
    stored, model = snapshots.read(path), load(path)
    variance = field_view(stored.arrays["state"], stored.meta["layout"], "Scales.variance")[0]
    past = len(model.bank.rest)
    assert (past, model.learned) == (width - len(model.bank.block), 4000)
    assert (
        model.bank.field("Rest.variance")[0, :past].tolist()
        == variance[1 : width + 1][-past:].tolist()
    )
    np.testing.assert_allclose(list(model.weights.values()), np.cos(np.arange(width)), atol=0.05)
    X, y = rows(width, 1)
    assert rms(model.predict_learn_many(X, y) - y) < 1.3 * 0.3


def test_a_field_that_this_release_does_not_have_is_dropped(tmp_path):
    model = load(Path(__file__).parent / "stored" / "LMSRegressor-130.model")
    stored = model.snapshot()
    layout = stored.meta["layout"] | {"Retired.mechanism": (0, (3,))}
    snapshots.write(
        tmp_path / "model", snapshots.Snapshot(stored.meta | {"layout": layout}, stored.arrays)
    )
    assert load(tmp_path / "model").bank.state.tobytes() == model.bank.state.tobytes()
