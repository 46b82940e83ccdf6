import numpy as np
import pyarrow as pa
import pytest

from stream_lms.engine.arrow_size import unpacked_size


@pytest.mark.parametrize("codec", [None, "zstd", "lz4"])
def test_the_size_is_known_without_unpacking(codec):
    words = pa.DictionaryArray.from_arrays(np.zeros(10_000, np.int32), ["w" * 5000])
    table, sink = pa.table({"y": np.zeros(10_000), "word": words}), pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression=codec)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table, max_chunksize=4000)
    expected = table.nbytes if codec else 0
    assert unpacked_size(sink.getvalue().to_pybytes()) == pytest.approx(expected, abs=64)
