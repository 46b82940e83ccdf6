"""Streams that break other online learners, each with the right result."""

import numpy as np
import pytest

from stream_lms import L1Regressor, LMSRegressor, RLSRegressor
from stream_lms.errors import LimitError
from tests.estimators.streams import base_stream, dicts, every_kind, make, one_by_one, rms, state_of

TOLERANCE = {"LMSRegressor": 0.2, "L1Regressor": 0.2, "RLSRegressor": 0.1, "AdaptiveRegressor": 0.1}
seeds = pytest.mark.parametrize("seed", range(3))


def tracker(kind):
    return make(kind, forgetting=0.99) if kind == "RLSRegressor" else make(kind)


def assert_tracks(kind, X, clean, y):
    model = tracker(kind)
    predictions = one_by_one(model, X, y) if isinstance(X, list) else model.predict_learn_many(X, y)
    assert np.isfinite(predictions).all()
    assert rms((predictions - clean)[-500:]) <= TOLERANCE[kind]
    return predictions - clean


@every_kind
@seeds
class TestStreams:
    def test_features_of_very_different_sizes(self, kind, seed):
        X, clean, noise = base_stream(seed=seed)
        assert_tracks(kind, X * [1e-6, 1, 1e3, 1e9], clean, clean + noise)

    def test_unix_time_with_a_trend(self, kind, seed):
        X, clean, noise = base_stream(seed=seed)
        t = np.arange(len(X))
        clean += 0.001 * t
        assert_tracks(kind, np.column_stack([X, 1.7e9 + t]), clean, clean + noise)

    def test_constant_duplicate_and_one_hot_columns(self, kind, seed):
        X, clean, noise = base_stream(seed=seed)
        one_hot = np.eye(3)[np.random.default_rng(seed).integers(3, size=len(X))]
        clean += one_hot @ [0, 1, -1]
        X = np.column_stack([X, np.full(len(X), 7.3), X[:, 0], one_hot])
        assert_tracks(kind, X, clean, clean + noise)

    @pytest.mark.parametrize("noisy", [False, True])
    @pytest.mark.parametrize("idle", ["zero", "frozen"])
    def test_a_long_idle_stretch(self, kind, seed, idle, noisy):
        X, clean, noise = base_stream(206_000, seed)
        stretch = slice(2000, 202_000)
        X[stretch], clean[stretch] = (0, 3) if idle == "zero" else (X[2000], clean[2000])
        noise[stretch] *= noisy
        assert np.abs(assert_tracks(kind, X, clean, clean + noise)[202_000:]).max() <= 3

    def test_a_flag_that_is_first_set_late(self, kind, seed):
        X, clean, noise = base_stream(12_000, seed)
        flag = (np.arange(len(X)) >= 8000) * (np.random.default_rng(seed).random(len(X)) < 0.3)
        clean += 2 * flag
        errors = assert_tracks(kind, np.column_stack([X, flag]), clean, clean + noise)
        assert np.abs(errors[8000:]).max() < 5

    @pytest.mark.parametrize("where", ["feature", "target"])
    @pytest.mark.parametrize(("start", "length"), [(1000, 1), (2, 1), (1000, 10), (0, 1), (2, 10)])
    def test_spikes(self, kind, seed, where, start, length):
        X, clean, noise = base_stream(9000, seed)
        y = clean + noise
        (X[:, 1] if where == "feature" else y)[start : start + length] = 1e12
        grace = 6000 if kind == "RLSRegressor" else 100
        assert np.abs(assert_tracks(kind, X, clean, y)[start + length + grace :]).max() < 1

    @pytest.mark.parametrize("gap", [None, np.nan])
    def test_missing_values(self, kind, seed, gap):
        X, clean, noise = base_stream(seed=seed)
        rows, y = dicts(X), (clean + noise).tolist()
        rows[1000][2], y[2000] = gap, gap
        assert_tracks(kind, rows, clean, y)

    def test_every_weight_changes_sign(self, kind, seed):
        X, clean, noise = base_stream(seed=seed)
        clean[1000:] = 6 - clean[1000:]
        assert_tracks(kind, X, clean, clean + noise)

    def test_a_feature_appears_and_another_vanishes(self, kind, seed):
        X, clean, noise = base_stream(seed=seed)
        clean[:1000] -= X[:1000, 3]
        clean[2000:] -= X[2000:, 0]
        rows = dicts(X)
        for x in rows[:1000]:
            del x[3]
        for x in rows[2000:]:
            del x[0]
        assert_tracks(kind, rows, clean, clean + noise)

    def test_a_sensor_far_from_zero_comes_online(self, kind, seed):
        X, clean, noise = base_stream(seed=seed)
        clean[:500] -= X[:500, 3]
        X[:, 3] += 1e5
        X[:500, 3] = np.nan
        assert_tracks(kind, X, clean, clean + noise)

    def test_a_lasting_change_of_level_is_no_fault(self, kind, seed):
        X, clean, noise = base_stream(6000, seed)
        clean[1000:] += 1e4
        assert_tracks(kind, X, clean, clean + noise)


@seeds
def test_l1_tracks_through_shifted_targets(seed):
    X, clean, noise = base_stream(seed=seed)
    rng = np.random.default_rng(seed)
    shift = (rng.random(len(X)) < 0.3) * rng.uniform(20, 80, len(X))
    assert_tracks("L1Regressor", X, clean, clean + noise + shift)


guarded_kinds = pytest.mark.parametrize(
    "kind", ["LMSRegressor", "L1Regressor", "AdaptiveRegressor"]
)


@pytest.mark.parametrize("kind", ["LMSRegressor", "AdaptiveRegressor"])
def test_pulses_that_drive_the_target_are_no_faults(kind):
    X, clean, noise = base_stream(8000)
    pulses = 1e-3 * np.random.default_rng(1).standard_normal(len(X))
    pulses[100::100] += 20
    model = make(kind)
    model.learn_many(np.column_stack([X, pulses]), clean + 5 * pulses + noise)
    assert model.spikes <= 1  # the first target waits for a second like it
    assert model.weights[4] == pytest.approx(5, rel=0.05)


@guarded_kinds
def test_a_switch_with_a_little_jitter_is_learned(kind):
    X, clean, noise = base_stream(12_000)
    switch = np.arange(len(X)) // 300 % 2 + 1e-5 * np.random.default_rng(1).standard_normal(len(X))
    clean += 2 * switch
    model = make(kind)
    errors = model.predict_learn_many(np.column_stack([X, switch]), clean + noise) - clean
    assert model.spikes < 50
    assert rms(errors[-3000:]) < 0.1


@guarded_kinds
def test_a_sensor_that_keeps_going_offline_is_relearned_each_time(kind):
    X, clean, noise = base_stream(9000)
    X[np.arange(len(X)) % 2000 > 1900, 0] = -99999
    errors = make(kind).predict_learn_many(X, clean + noise) - clean
    assert rms(errors[-500:]) < 0.1


@guarded_kinds
def test_a_row_of_zeros_from_a_dropout_is_set_aside(kind):
    X, clean, noise = base_stream()
    X, y = X + 1e4, clean + noise + 1e3
    X[3000], y[3000] = 0, 0
    model = make(kind)
    assert np.abs(model.predict_learn_many(X, y) - y)[3001:].max() < 1
    assert model.spikes == 1


@guarded_kinds
def test_a_sentinel_that_keeps_coming_is_never_learned(kind):
    X, clean, noise = base_stream()
    X[50::20, 0] = -99999
    model = make(kind)
    model.learn_many(X, clean + noise)
    assert model.spikes == len(X[50::20])
    assert model.weights[0] == pytest.approx(1, abs=0.05)


@every_kind
class TestSingleCases:
    def test_weights_are_in_the_callers_units(self, kind):
        x = np.random.default_rng(0).normal(50, 3, (3000, 1))
        model = make(kind)
        model.learn_many(x, 4 * x[:, 0])
        assert model.weights[0] == pytest.approx(4, abs=1e-3)

    def test_a_wild_prediction_changes_nothing(self, kind):
        X, clean, _ = base_stream(200)
        model = make(kind)
        model.learn_many(X, clean)
        before = state_of(model)
        model.predict_one({0: 1e8, 1: 0.0, 2: 0.0, 3: 0.0})
        model.predict_one({0: 1e8, "new": 1.0})
        model.predict_many(X * 1e8)
        assert state_of(model) == before

    def test_a_line_extrapolates(self, kind):
        x = np.random.default_rng(0).random((3000, 1))
        model = make(kind)
        model.learn_many(x, -3 * x[:, 0])
        assert model.predict_one({0: 10.0}) == pytest.approx(-30, rel=1e-3)

    def test_the_targets_units_do_not_matter(self, kind):
        X, clean, noise = base_stream()
        y = clean + noise
        plain, scaled = (make(kind).predict_learn_many(X, y * unit) for unit in (1, 1e6))
        np.testing.assert_allclose(scaled / 1e6, plain, rtol=1e-6, atol=1e-6)

    def test_weightless_rows_and_empty_batches_change_nothing(self, kind):
        X, clean, _ = base_stream(200)
        model = make(kind)
        model.learn_many(X[:100], clean[:100])
        before = state_of(model)
        model.learn_many(X[100:], clean[100:], w=0.0)
        model.learn_many(np.ones((5, 9)), np.ones(5), w=np.zeros(5))
        model.learn_one({0: 1.0, "new": 2.0}, 5.0, w=0)
        model.learn_many(X[:0], clean[:0])
        assert len(model.predict_learn_many(X[:0], clean[:0])) == 0
        assert state_of(model) == before

    def test_a_new_feature_in_every_row_meets_a_named_limit(self, kind):
        model = make(kind, max_features=20)
        for i in range(20):
            model.learn_one({f"id={i}": 1.0}, 1.0)
        before = state_of(model)
        with pytest.raises(LimitError, match="max_features=20"):
            model.learn_one({"id=20": 1.0}, 1.0)
        assert state_of(model) == before

    def test_a_feature_missing_at_first_is_learned_later(self, kind):
        X, clean, noise = base_stream()
        X[:, 1] += 1013
        X[:3, 1] = np.nan
        model = make(kind)
        model.learn_many(X, clean + noise)
        assert model.weights[1] == pytest.approx(-2, abs=0.05)
        x = dict(enumerate(X[-1]))
        expected = model.intercept + sum(model.weights[k] * x[k] for k in x)
        assert model.predict_one(x) == pytest.approx(expected, abs=1e-6)


def test_rls_with_fewer_rows_than_features_fits_them():
    X = np.random.default_rng(0).standard_normal((5, 30))
    model = RLSRegressor()
    assert np.isfinite(model.predict_learn_many(X, X[:, 0])).all()
    np.testing.assert_allclose(model.predict_many(X), X[:, 0], atol=1e-9)


def test_rls_refuses_a_width_it_cannot_hold():
    with pytest.raises(LimitError, match="LMSRegressor"):
        RLSRegressor().learn_one(dict.fromkeys(range(5000), 1.0), 1.0)


@pytest.mark.parametrize("build", [LMSRegressor, L1Regressor])
@pytest.mark.parametrize("momentum", [0.0, 0.5, 0.99])
@pytest.mark.parametrize("scale", [False, True])
def test_no_setting_diverges(build, momentum, scale):
    angle = np.arange(20_000) * 0.07
    X = 1e3 * np.column_stack([np.sin(angle), np.cos(angle), np.sin(3 * angle) + 2])
    y = np.random.default_rng(0).standard_normal(len(X))
    model = build(step=1e6, momentum=momentum, scale=scale)
    assert np.abs(model.predict_learn_many(X, y)[200:]).max() < 100
