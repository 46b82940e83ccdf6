"""Writes the files of a new format version: `python -m tests.stored.make FOLDER`.

Never run it over an existing folder. Those files stand for what users have stored.
"""

import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from stream_lms import replay
from stream_lms.consumers.stores.checkpoints import Ledger, Origin
from stream_lms.consumers.stores.state_dir import DATABASE, SCHEMA
from stream_lms.engine.engine import Engine
from stream_lms.engine.job import Job
from stream_lms.files.recording import Recorder
from tests.estimators.streams import KINDS, base_stream, make
from tests.stored import deliveries
from tests.stored.deliveries import messages

ROWS = 300
KEYED = {"target": "price", "key": "shop", "id": "order", "model": "rls"}


def price(size, wood, shop):
    return 2 * size + 5 * (wood == "oak") + 10 * (shop == "north")


def orders():
    """Labelled orders, a bad message, and one order whose label has not come."""
    for order in range(ROWS):
        x = {"size": order % 7, "wood": ["oak", "pine"][order % 3 % 2]}
        x["shop"] = ["north", "south"][order % 2]
        yield x | {"order": order, "price": price(**x)}
    yield "not an object"
    yield {"size": 3, "wood": "oak", "shop": "south", "order": "late"}


def write(folder):
    folder.mkdir()
    X, clean, noise = base_stream(ROWS)
    for kind in KINDS:
        model = make(kind)
        model.learn_many(X, clean + noise)
        model.save(folder / f"{kind}.model")
    with Recorder(folder / "orders.rec") as recorder:
        recorder.write(messages(orders()))
    replay(folder / "orders.rec", **KEYED).model.save(folder / "orders.model")
    engine, origin = Engine(Job(**KEYED)), Origin("orders", None, None)
    engine.feed(messages(orders()))
    records = Ledger().next(engine.changed_pages(), origin, {"orders": {0: ROWS + 2}}, {})
    with closing(sqlite3.connect(folder / DATABASE)) as database:
        database.executescript(SCHEMA)
        with database:
            database.executemany("INSERT INTO records VALUES (?, ?)", records.items())
    deliveries.write(folder)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
