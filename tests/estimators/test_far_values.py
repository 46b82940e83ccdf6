"""Rare events, steps and faults look alike in their first row. Each has its right result."""

import numpy as np
import pytest

from stream_lms import AdaptiveRegressor, LMSRegressor, RLSRegressor
from stream_lms.estimators.bank import Output
from tests.estimators.awkward import awkward_stream
from tests.estimators.streams import TRUE_WEIGHTS, base_stream, make, rms

seeds = pytest.mark.parametrize("seed", range(3))
guarded_kinds = pytest.mark.parametrize(
    "kind", ["LMSRegressor", "L1Regressor", "AdaptiveRegressor"]
)
EVENTS = {
    "ones": lambda rng, happens, noise: 1.0 * happens,
    "bonus": lambda rng, happens, noise: 5000.0 * happens + noise,
    "claim": lambda rng, happens, noise: happens * rng.lognormal(8, 1, len(happens)),
}


@seeds
@pytest.mark.parametrize("event", EVENTS)
@pytest.mark.parametrize(
    "template",
    [AdaptiveRegressor(), LMSRegressor(), LMSRegressor(step=0.01), RLSRegressor(forgetting=0.999)],
    ids=["default", "lms", "fixed step", "rls"],
)
def test_a_squared_loss_predicts_the_mean_of_a_rare_event(template, event, seed):
    X, clean, _ = base_stream(100_000, seed)  # with 200 events, even an exact mean strays by 7%
    rng = np.random.default_rng(seed + 10)
    y = EVENTS[event](rng, rng.random(len(X)) < 0.01, clean)
    assert template.clone().predict_learn_many(X, y).mean() == pytest.approx(y.mean(), rel=0.1)


def solar_log(seed, rows=600):
    """From midnight, four rows an hour: sensors that only jitter until the sun is up."""
    rng = np.random.default_rng(seed)
    sun = np.maximum(-np.cos(np.arange(rows) * np.pi / 48) - 0.3, 0) * rng.uniform(0.8, 1, rows)
    jitter = rng.standard_normal((rows, 4))
    X = np.outer(sun, [1400, 8000, 60]) + jitter[:, :3] * [0.05, 2e-5, 0.3] + [-2, 0, -5]
    return X, 7500 * sun + 10 * jitter[:, 3]


@seeds
@pytest.mark.parametrize("kind", ["LMSRegressor", "AdaptiveRegressor"])
def test_the_first_sunrise_is_not_slept_through(kind, seed):
    X, y = solar_log(seed)
    predictions = make(kind).predict_learn_many(X, y)
    assert np.count_nonzero((y > 300) & (predictions < 0.1 * y)) <= 3
    if kind == "AdaptiveRegressor":  # a gradient rule needs days to learn such slopes
        assert rms(predictions - y) < rms(np.diff(y))


@seeds
@guarded_kinds
def test_a_step_in_the_target_is_followed_and_keeps_the_slopes(kind, seed):
    X, clean, noise = base_stream(2100, seed)
    clean[2000:] += 10_000
    model = make(kind)
    errors = model.predict_learn_many(X, clean + noise) - clean
    assert np.abs(errors[2002:]).max() < 1
    np.testing.assert_allclose(list(model.weights.values()), TRUE_WEIGHTS, atol=0.1)
    assert model.diagnostics.drifts == 1


@seeds
@guarded_kinds
@pytest.mark.parametrize("effect", [0.0, 1.0])
@pytest.mark.parametrize("shape", ["smooth", "cumulative"])
def test_learning_goes_on_when_a_feature_jumps_and_stays(kind, shape, effect, seed):
    X, clean, noise = base_stream(seed=seed)
    t = np.arange(len(X))
    slow = np.sin(t / 500) + 30 * (t >= 2000) if shape == "smooth" else t % 2000 / 100
    clean += effect * slow
    model = make(kind)
    errors = model.predict_learn_many(np.column_stack([X, slow]), clean + noise) - clean
    assert model.bank.field("Core.age")[0] >= len(X) - 1
    assert rms(errors[2100:]) < 0.2


@seeds
@guarded_kinds
@pytest.mark.parametrize("fault", [-150, -999])
@pytest.mark.parametrize("wander", [0.0, 0.3])
def test_one_far_target_leaves_the_next_predictions_ordinary(kind, fault, wander, seed):
    X, clean, noise = base_stream(2200, seed)
    clean += wander * np.random.default_rng(seed + 10).standard_normal(len(X)).cumsum()
    y = clean + noise
    y[2000] = fault
    model = make(kind)
    assert np.abs(model.predict_learn_many(X, y) - clean)[2001:].max() < 2
    assert model.spikes == 1


def test_baselines_count_a_row_that_was_held_back():
    X, clean, _ = base_stream(300)
    clean[200] = 1e6
    model = AdaptiveRegressor()
    model.bank.add_features(range(4))
    outputs = model.bank.run(X, clean, outputs=len(Output))
    assert outputs[:, Output.SPIKE].tolist() == (np.arange(300) == 200).tolist()
    assert outputs[1:, Output.PREVIOUS_BASELINE].tolist() == clean[:-1].tolist()
    means = clean.cumsum() / np.arange(1, 301)
    np.testing.assert_allclose(outputs[1:, Output.MEAN_BASELINE], means[:-1])
    assert np.isnan(outputs[0, [Output.MEAN_BASELINE, Output.PREVIOUS_BASELINE]]).all()


@guarded_kinds
def test_a_burst_of_varied_garbage_in_a_feature_costs_no_row(kind):
    X, clean, noise = base_stream()
    X[2000:2015, 1] = np.random.default_rng(1).normal(0, 1e4, 15)
    model = make(kind)
    errors = model.predict_learn_many(X, clean + noise) - clean
    assert np.abs(errors[2100:]).max() < 1
    assert (model.spikes, model.bank.field("Core.age")[0]) == (15, len(X))


@guarded_kinds
def test_gaps_in_a_smooth_feature_are_no_faults(kind):
    X, clean, noise = base_stream()
    slow = np.sin(np.arange(len(X)) / 200)
    X = np.column_stack([X, slow])
    X[100::50, 4] = np.nan
    model = make(kind)
    model.learn_many(X, clean + 3 * slow + noise)
    assert (model.spikes, model.missing_values) == (0, len(X[100::50]))


@pytest.mark.parametrize("seed", [*range(40), 10400, 11632, 20804, 21412, 22154])
def test_no_awkward_stream_is_predicted_much_worse_than_by_its_mean(seed):
    X, y = awkward_stream(seed)
    for model in (AdaptiveRegressor(), LMSRegressor()):
        assert rms((model.predict_learn_many(X, y) - y)[1:]) < 1.3 * y.std()


@guarded_kinds
def test_a_first_jump_that_is_small_by_chance_does_not_shut_a_feature_out(kind):
    X, clean, noise = base_stream(7)
    X[1, 1] = X[0, 1] + 1e-4
    X, y = np.tile(X, (60, 1)), np.tile(X @ TRUE_WEIGHTS + noise, 60)
    model = make(kind)
    assert np.abs(model.predict_learn_many(X, y) - y)[100:].max() < clean.std()
    assert model.spikes < 40


@guarded_kinds
def test_a_feature_that_is_far_in_most_rows_is_real_though_it_keeps_coming_back(kind):
    X, _, noise = base_stream(7)
    X[1, 1] = X[0, 1] + 1e-8
    model = make(kind)
    model.learn_many(np.tile(X, (60, 1)), np.tile(X @ TRUE_WEIGHTS + noise, 60))
    assert model.spikes < 60  # of 420 rows
