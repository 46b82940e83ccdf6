import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_lms import basis
from stream_lms.errors import UserError

SPECS = ["poly:3", "gaussian:5", "sigmoid:4", "gaussian:3:-1:1", "fourier:24:3", "lags:3"]
VALUES = st.lists(st.floats(-1e9, 1e9) | st.just(np.nan), min_size=1, max_size=150)


def test_each_basis_is_its_formula():
    x = np.linspace(-300, 300, 601)
    u = (x[:, None] - np.linspace(-10, 60, 15)) / 5
    angles = 2 * np.pi * x[:, None] * np.arange(1, 6) / 24
    expected = {
        "poly:4": x[:, None] ** [2, 3, 4],
        "gaussian:15:-10:60": np.exp(-(u**2) / 2),
        "sigmoid:15:-10:60": 1 / (1 + np.exp(-2 * u)),
        "fourier:24:5": np.stack([np.sin(angles), np.cos(angles)], axis=2).reshape(-1, 10),
    }
    for spec, features in expected.items():
        np.testing.assert_allclose(basis.parse(spec).expand(x), features, atol=1e-12, err_msg=spec)


@pytest.mark.parametrize("spec", ["gaussian:256:0:1", "sigmoid:256:0:1"])
def test_the_largest_count_and_values_stay_exact(spec):
    x = np.array([-1e100, -3, 0, 0.5, 1, 3, 1e100])
    u = np.clip((x[:, None] - np.linspace(0, 1, 256)) * 255, -300, 300)
    expected = np.exp(-(u**2) / 2) if spec[0] == "g" else 1 / (1 + np.exp(-2 * u))
    np.testing.assert_allclose(basis.parse(spec).expand(x), expected, atol=1e-12)


def test_a_unix_time_keeps_its_phase():
    waves = basis.parse("fourier:86400").expand(np.array([86400.0 * 20_000_000 + 21600]))
    np.testing.assert_allclose(waves, [[1, 0]], atol=1e-15)


@pytest.mark.parametrize("spec", SPECS)
@settings(derandomize=True, deadline=None, max_examples=25)
@given(VALUES, st.integers(1, 20))
def test_neither_chunks_nor_other_keys_nor_a_restore_change_a_keys_features(spec, values, chunk):
    values = np.array(values)
    slots = np.arange(len(values)) % 3
    together = basis.parse(spec).expand(values, slots)
    for slot in range(3):
        own, state = values[slots == slot], basis.parse(spec).state
        for start in range(0, len(own), chunk):
            alone = basis.parse(spec)
            alone.state[:] = state
            rows = slice(start, start + chunk)
            np.testing.assert_array_equal(alone.expand(own[rows]), together[slots == slot][rows])
            state = alone.state


@pytest.mark.parametrize("spec", SPECS[:-1])
def test_only_a_missing_value_gives_missing_features(spec):
    values = np.array([np.nan, 1, 1, np.nan, 5, 1e12])
    features = basis.parse(spec).expand(values)
    assert (np.isnan(features) == np.isnan(values)[:, None]).all()


def test_lags_are_the_last_known_values_and_never_the_rows_own():
    lags = basis.parse("lags:2").expand(np.array([1, 2, np.nan, 4, 5]))
    np.testing.assert_array_equal(lags, [[np.nan, np.nan], [1, np.nan], [2, 1], [2, 1], [4, 2]])


@pytest.mark.parametrize("spikes", [[], [2], range(20, 30), [5000]])
def test_default_centres_span_unscaled_data_whatever_its_spikes(spikes):
    values = np.random.default_rng(0).uniform(1e6, 1e6 + 500, 10_000)
    values[list(spikes)] = 1e12
    bumps = basis.parse("gaussian:8")
    bumps.expand(values)
    np.testing.assert_allclose(bumps.centres()[[0, -1]], [1e6, 1e6 + 500], atol=40)


def test_default_centres_stay_put_on_steady_data_and_follow_a_move():
    values = np.random.default_rng(1).normal(size=200_000)
    bumps = basis.parse("gaussian:8")
    bumps.expand(values[:64])
    settled = bumps.centres()
    bumps.expand(values[64:])
    np.testing.assert_array_equal(bumps.centres(), settled)
    bumps.expand(values + 20)
    assert bumps.centres()[-1] > 20


def test_centres_open_up_for_a_column_that_starts_constant():
    bumps = basis.parse("gaussian:4")
    bumps.expand(np.zeros(100_000))
    bumps.expand(np.random.default_rng(2).uniform(0, 10, 200))
    assert bumps.centres()[-1] > 7


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("spline:3", "use one of poly"),
        ("poly:two", r"poly\[:DEGREE\]"),
        ("poly:2:3", r"poly\[:DEGREE\]"),
        ("poly:0", "from 1 to 20"),
        ("gaussian:8:5", "a low end and a higher one"),
        ("sigmoid:8:5:nan", "a low end and a higher one"),
        ("fourier:-24", "positive"),
        ("lags:99999999999", "from 1 to 10000"),
    ],
)
def test_a_bad_spec_says_what_is_wanted(spec, message):
    with pytest.raises(UserError, match=message):
        basis.parse(spec)
