from concurrent.futures import ThreadPoolExecutor

import pytest

import gpurt
from gpurt import Profile
from gpurt.trt.shape_ranges import RangeRecorder, read_ranges

ENTRY = """\
shape_range_info {
  name: "x"
  min_shape: 1
  min_shape: 32
  max_shape: 4
  max_shape: 96
  opt_shape: 1
  opt_shape: 64
}
"""


def test_reads_inner_tensors_and_passes_over_their_values(tmp_path):
    inner = 'shape_range_info { name: "shape_0.tmp_0" min_shape: 4 max_shape: 4 opt_shape: 4 min_value: -1 }'
    (path := tmp_path / "ranges.pbtxt").write_text(ENTRY + inner)
    assert read_ranges(path) == {"x": Profile((1, 32), (1, 64), (4, 96)), "shape_0.tmp_0": Profile((4,), (4,), (4,))}


def test_writes_the_extremes_and_the_commonest_size(tmp_path):
    recorder = RangeRecorder(path := tmp_path / "新 folder" / "ranges.pbtxt")
    recorder.write()
    assert not path.exists()
    for shape in ((1, 96), (4, 64), (1, 32), (7,), (1, 64)):
        recorder.record({"x": shape})
    recorder.write()
    assert path.read_text() == ENTRY and list(path.parent.iterdir()) == [path]


def test_threads_record_and_write_while_others_read(tmp_path):
    recorder, name = RangeRecorder(path := tmp_path / "ranges.pbtxt"), '图 "a"\n}'

    def work(size):
        recorder.record({name: (size,)})
        recorder.write()
        return read_ranges(path)[name]

    with ThreadPoolExecutor(8) as pool:
        assert all(each.min[0] <= size <= each.max[0] for size, each in enumerate(pool.map(work, range(64))))


@pytest.mark.parametrize("content", [None, ENTRY[:-9].encode(), b"\xff\0", ENTRY.replace("96", "9").encode()])
def test_a_missing_or_damaged_file_is_named(tmp_path, content):
    if content is not None:
        (tmp_path / "ranges.pbtxt").write_bytes(content)
    with pytest.raises(gpurt.Error, match=r"ranges\.pbtxt.* cannot be read"):
        read_ranges(tmp_path / "ranges.pbtxt")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "plain").write_text(ENTRY)
    (tmp_path / "windows").write_text(ENTRY, encoding, newline="\r\n")
    assert read_ranges(tmp_path / "windows") == read_ranges(tmp_path / "plain") != {}


@pytest.mark.parametrize("content", [b"", b"\xef\xbb\xbf\r\n"])
def test_an_empty_file_is_called_empty(tmp_path, content):
    (tmp_path / "ranges.pbtxt").write_bytes(content)
    with pytest.raises(gpurt.Error, match="it is empty"):
        read_ranges(tmp_path / "ranges.pbtxt")
