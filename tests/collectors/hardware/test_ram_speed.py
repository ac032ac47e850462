import contextlib
import mmap
import platform

import pytest

from phasetop.collectors.hardware import ram_speed
from phasetop.collectors.hardware.ram_speed import MeasureError, buffer_bytes, measure, remember, remembered_speed

GIB = 1 << 30


def test_every_byte_that_is_counted_is_read(monkeypatch):
    """memchr stops at the first match, so a buffer left with zeros in it would be "read" at any speed."""
    results = []

    class Spy(ram_speed._Reader):
        def __init__(self, buffer, memchr):
            super().__init__(buffer, lambda *arguments: results.append(memchr(*arguments)))

    monkeypatch.setattr(ram_speed, "_Reader", Spy)
    assert min(measure(2, 32 << 20, round_s=0)).bytes_per_s > 0
    assert results == [None] * 16


def test_the_buffer_outgrows_the_cache_and_never_fills_the_ram():
    assert [buffer_bytes(2, 64 * GIB), buffer_bytes(128, 64 * GIB), buffer_bytes(128, 4 * GIB)] == [
        GIB,
        8 * GIB,
        3 * GIB,
    ]
    with pytest.raises(MeasureError, match=r"1\.0 GiB is free"):
        buffer_bytes(2, GIB)


def test_a_refused_allocation_is_explained(monkeypatch):
    def refuse(*arguments, **options):
        raise OSError(12, "Cannot allocate memory")

    monkeypatch.setattr(mmap, "mmap", refuse)
    with pytest.raises(MeasureError, match="Cannot allocate"):
        measure(1, GIB)


def test_machines_that_share_a_home_folder_each_keep_their_own(monkeypatch):
    remember(30e9)
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(platform, "node", lambda: "another machine")
        assert remembered_speed() is None
        remember(400e9)
    assert remembered_speed() == 30e9


@pytest.mark.parametrize(("old", "new"), [('"version": 1', '"version": 2'), ("30000000000.0", "NaN"), ("}}", "")])
def test_a_damaged_or_later_file_is_ignored_and_replaced(tmp_path, old, new):
    remember(30e9)
    path = tmp_path / "state/phasetop/ram-speed.json"
    path.write_text(path.read_text().replace(old, new))
    assert remembered_speed() is None
    remember(31e9)
    assert remembered_speed() == 31e9


def test_a_result_that_cannot_be_saved_is_still_told(tmp_path):
    (tmp_path / "state").write_text("a file where the folder should be")
    with pytest.raises(MeasureError, match="--bandwidth 30"):
        remember(30e9)


@pytest.mark.parametrize(
    ("speeds", "busy_cores", "why"),
    [
        ((8.2, 8.1, 8.0), 2.1, "took 48% of the CPU"),
        ((8.2, 7.1, 5.2), 4.0, "differed by 13%"),
        ((8.2, 8.1, 5.0), 3.9, None),
    ],
)
def test_a_disturbed_measurement_is_not_saved(monkeypatch, speeds, busy_cores, why):
    remember(30e9)
    monkeypatch.setattr(ram_speed, "_usable_cores", lambda: 4)
    monkeypatch.setattr(ram_speed, "_free_bytes", lambda: 8 * GIB)
    monkeypatch.setattr(ram_speed, "measure", lambda *_: [ram_speed.Round(each * 1e9, busy_cores) for each in speeds])
    with pytest.raises(MeasureError, match=why) if why else contextlib.nullcontext():
        ram_speed.measure_and_remember()
    assert remembered_speed() == pytest.approx(30e9 if why else 8.2e9)
