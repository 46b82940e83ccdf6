"""Effects, the worst keys, and how a model shows."""

import numpy as np
import pandas as pd
import pytest

from stream_lms import AdaptiveRegressor, KeyedRegressor, LMSRegressor, RLSRegressor, basis, replay

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal([1000, 0, 0], [100, 0.01, 1], (5000, 3)), columns=["a", "<b>", "c"])
NOISE = RANDOM.normal(0, 0.1, len(X))
Y = 0.03 * X.a + 100 * X["<b>"] + NOISE


@pytest.mark.parametrize(
    "model",
    [AdaptiveRegressor(), LMSRegressor(), RLSRegressor(), RLSRegressor(1.0, 1e-6, False)],
)
def test_an_effect_is_a_weight_times_a_standard_deviation(model):
    model.learn_many(X, Y)
    assert list(model.effects) == ["a", "<b>", "c"]
    assert list(model.effects.values()) == pytest.approx([3, 1, 0], abs=0.1)


def test_a_term_counts_for_its_feature():
    model = AdaptiveRegressor()
    model.learn_many(X, Y + 5 * X.c.abs())
    assert model.effects["c"] == pytest.approx(5 * X.c.abs().std(), rel=0.1)


def test_a_fields_features_have_one_effect():
    few, many = RANDOM.integers(0, 3, len(X)), RANDOM.integers(0, 100, len(X))
    far = RANDOM.uniform(99, 101, len(X))
    parts = {"few": 5.0 * (few == 0), "many": 8.0 * (many % 2), "far": 3 * (far - 100) ** 2}
    words = {"few": [f"f{n}" for n in few], "many": [f"m{n}" for n in many]}
    frame = pd.DataFrame(words | {"far": far, "y": sum(parts.values()) + NOISE})
    run = replay(frame, "y", basis={"far": "poly:2"}, max_terms=0)
    assert run.summary["effects"] == run.model.effects
    assert run.model.effects == pytest.approx({f: p.std() for f, p in parts.items()}, rel=0.1)


def test_the_worst_key_is_judged_against_its_baseline_and_not_by_its_size():
    keys = np.resize(["broken", "large", "fine"], len(X)).astype(object)
    y = np.select([keys == "broken", keys == "large"], [30 + 20 * NOISE, 1000 * Y], Y)
    model = KeyedRegressor(RLSRegressor())
    model.learn_many(X.assign(key=keys), y)
    worst, *others = model.worst_keys
    assert (worst.key, len(others)) == ("broken", 2)
    assert (worst.rmse, worst.mean_baseline_rmse) == pytest.approx((2, 2), rel=0.15)


def test_a_key_that_borrows_has_the_shared_models_error():
    model = KeyedRegressor(RLSRegressor())
    model.learn_many(X.assign(key=np.arange(len(X)) % 100), Y)
    assert all(score.borrows for score in model.worst_keys[:1])
    assert np.median([score.rmse for score in model.worst_keys]) == pytest.approx(0.1, rel=0.5)


def test_a_model_shows_its_state_and_names_stay_text():
    model = basis.Fourier(24, on="c") | RLSRegressor(l2=1e-9)
    assert "Fourier(period=24, on=&#x27;c&#x27;) | RLSRegressor(l2=1e-09)" in model._repr_html_()
    model.learn_many(X, Y)
    for shown in (model._repr_html_(), model[-1]._repr_html_()):
        assert "5,000 rows" in shown and "&lt;b&gt; ±" in shown and "<b>" not in shown


def test_diagnostics_leave_out_what_is_not_known():
    lines = repr(LMSRegressor().diagnostics).splitlines()
    assert lines[1] == "  stage='I'," and lines[2].startswith("  advice=")
    assert not any("nan" in line for line in lines)
