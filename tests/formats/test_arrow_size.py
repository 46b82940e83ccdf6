import numpy as np
import pyarrow as pa
import pytest

from stream_lms.engine.encoding import arrow_messages
from stream_lms.engine.formats.arrow_size import unpacked_size
from tests.engine.streams import engine, line, messages


@pytest.mark.parametrize("codec", [None, "zstd", "lz4"])
def test_the_size_is_known_without_unpacking(codec):
    words = pa.DictionaryArray.from_arrays(np.zeros(10_000, np.int32), ["w" * 5000])
    table, sink = pa.table({"y": np.zeros(10_000), "word": words}), pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression=codec)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table, max_chunksize=4000)
    expected = table.nbytes if codec else 0
    assert unpacked_size(sink.getvalue().to_pybytes()) == pytest.approx(expected, abs=64)


def views_of_one_text(count, length):
    views = np.tile(np.array([length, 0x77777777, 0, 0], "<u4"), count)
    buffers = [None, pa.py_buffer(views), pa.py_buffer(b"w" * length)]
    return pa.Array.from_buffers(pa.string_view(), count, buffers)


def nulls(count):
    return pa.Array.from_buffers(pa.null(), count, [None])


LONG_WORDS = pa.DictionaryArray.from_arrays(np.zeros(15_000, np.int8), ["w" * 100_000])
SMALL_BUT_VAST = {
    "a list of nulls": lambda: pa.ListArray.from_arrays([0, 2 * 10**9], nulls(2 * 10**9)),
    "rows of nulls": lambda: nulls(10**6),
    "a dictionary": lambda: LONG_WORDS,
    "a dictionary in a list": lambda: pa.ListArray.from_arrays([0, len(LONG_WORDS)], LONG_WORDS),
    "a dictionary in a struct": lambda: pa.StructArray.from_arrays([LONG_WORDS], ["word"]),
    "a run": lambda: pa.RunEndEncodedArray.from_arrays([15_000], ["w" * 100_000]),
    "text views": lambda: views_of_one_text(10_000, 100_000),
    "list views": lambda: pa.ListViewArray.from_arrays([0] * 9000, [9000] * 9000, [1.0] * 9000),
}


@pytest.mark.parametrize("name", SMALL_BUT_VAST)
def test_a_small_message_of_vast_cells_is_refused_before_they_are_made(name):
    batch, sink = pa.record_batch({"x": SMALL_BUT_VAST[name]()}), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    value = sink.getvalue().to_pybytes()
    assert len(value) < 300_000
    outcome = engine().feed(messages([*line(2), value, *line(2)]))
    assert [(reject.offset, reject.reason) for reject in outcome.rejects] == [(2, "too_large")]


def test_a_dictionary_with_one_long_word_counts_at_its_real_size():
    words = pa.DictionaryArray.from_arrays([1] + [0] * 7999, ["short", "w" * 5000])
    value = arrow_messages(pa.table({"word": words, "y": np.ones(8000)}))[0]
    assert len(engine().feed(messages([value])).predictions) == 8000
