"""What earlier releases stored still opens, whole."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from stream_lms import load, replay, snapshots
from stream_lms.consumers.checkpoints import Ledger
from stream_lms.consumers.state_dir import DATABASE, read_folder
from stream_lms.engine.engine import Engine
from stream_lms.errors import SnapshotError
from stream_lms.kernels.layout import field_view
from tests.estimators.streams import base_stream, every_kind, rms
from tests.stored.make import KEYED, ROWS, messages, price

FOLDERS = sorted(Path(__file__).parent.glob("format-*"))
every_format = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


def assert_knows_prices(model):
    for x in (
        {"size": 9, "wood": "oak", "shop": "north"},
        {"size": 1, "wood": "pine", "shop": "south"},
    ):
        assert model.predict_one(x) == pytest.approx(price(**x))


def test_every_version_has_its_files():
    assert [f.name for f in FOLDERS] == [f"format-{n + 1}" for n in range(snapshots.VERSION)]


@every_format
@every_kind
def test_a_model_keeps_every_field_and_learns_on(folder, kind):
    stored, model = snapshots.read(folder / f"{kind}.model"), load(folder / f"{kind}.model")
    assert (type(model).__name__, model.learned) == (kind, ROWS)
    for key in stored.meta["layout"]:
        expected = field_view(stored.arrays["state"], stored.meta["layout"], key)
        np.testing.assert_array_equal(model.bank.field(key), expected, key)
    X, clean, noise = base_stream(100, seed=1)
    assert rms(model.predict_learn_many(X, clean + noise) - clean) < 0.1


@every_format
def test_a_keyed_model_over_text(folder):
    assert_knows_prices(load(folder / "orders.model"))


@every_format
def test_a_recording(folder):
    run = replay(folder / "orders.rec", **KEYED)
    assert (run.learned, run.rejected) == (ROWS, 1)
    assert_knows_prices(run.model)


@every_format
def test_a_checkpoint_keeps_its_offsets_and_waiting_events(folder, tmp_path):
    shutil.copy(folder / DATABASE, tmp_path)
    ledger, pages = Ledger.open(read_folder(tmp_path))
    assert ledger.manifest.offsets == {"orders": {0: ROWS + 2}}
    engine = Engine.restore(None, pages)
    engine.feed(messages([{"order": "late", "price": price(3, "oak", "south")}], ROWS + 2))
    assert engine.status().learned == ROWS + 1
    assert_knows_prices(engine.model)


@pytest.mark.parametrize("change", [{"kind": "Forest"}, {"layout": {"Future.field": (0, ())}}])
def test_what_only_a_newer_release_knows_is_refused(change, tmp_path):
    stored = snapshots.read(FOLDERS[-1] / "LMSRegressor.model")
    snapshots.write(tmp_path / "model", snapshots.Snapshot(stored.meta | change, stored.arrays))
    with pytest.raises(SnapshotError, match=r"release|upgrade"):
        load(tmp_path / "model")
