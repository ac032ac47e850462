import pytest

from phasetop.collectors.hardware.table import UnknownDevice, find_device, find_rows, row_for_name, row_for_pci, rows

GIB = 1 << 30


@pytest.mark.parametrize(
    ("typed", "gb_per_s"),
    [
        ("4090", 1008),
        ("rtx4090", 1008),
        ("GeForce-RTX-4090 24GB", 1008),
        ("4090 laptop", 576),
        ("RTX 4090 Mobile", 576),
        ("3090", 936),
        ("3090ti", 1008),
        ("4070 ti super", 672),
        ("3060", 360),
        ("3060 8 GB", 240),
        ("H100", 3352),
        ("h100 sxm5", 3352),
        ("H100 PCIe", 2039),
        ("h100 nvl", 3939),
        ("A100", 2039),
        ("a100 40g", 1555),
        ("A100-80GB PCIe", 1935),
        ("a10", 600),
        ("L4", 300),
        ("v100", 898),
        ("RTX PRO 6000", 1792),
        ("rtx pro 6000 server", 1598),
        ("DGX Spark", 273),
        ("m3 max", 400),
        ("M3 Max 30-core", 300),
        ("m3", 100),
        ("7900 xt", 800),
        ("RX7900XTX", 960),
        ("mi300x", 5300),
        ("strix halo", 256),
        ("arc b580", 456),
        ("GTX 1080ti", 484),
        ("2060 12gb", 336),
        ("rx 6700 xt", 384),
        ("AMD Radeon RX 7900 XTX (RADV NAVI31)", 960),
        ("NVIDIA GeForce RTX 3070/PCIe/SSE2", 448),
        ("macbook air m2", 100),
        ('MacBook Pro 14" M3', 100),
        ("macbook pro m3 pro 36 GB", 150),
        ("m4 max 36gb", 410),
        ("m4 max 128gb", 546),
    ],
)
def test_names_as_people_type_them(typed, gb_per_s):
    assert find_device(typed).ceiling_bytes_per_s == gb_per_s * 1e9


@pytest.mark.parametrize(
    "typed", ["", "rtx", "100", "2070 laptop", "4090 D", "4090 48gb", "A4000 Laptop GPU", "x" * 9999]
)
def test_a_near_miss_is_never_taken_for_another_product(typed):
    with pytest.raises(UnknownDevice, match="--bandwidth"):
        find_device(typed)


@pytest.mark.parametrize(("typed", "meant"), [("rtx 4900", "RTX 4090"), ("m3 maxx", "M3 Max"), ("dgx sprak", "GB10")])
def test_an_unknown_name_gets_suggestions(typed, meant):
    with pytest.raises(UnknownDevice, match=f"Did you mean .*{meant}"):
        find_device(typed)


def test_every_row_has_a_source_and_is_found_by_the_name_that_it_shows():
    for row in rows():
        assert row.spec.source and find_device(row.spec.name) == row.spec


@pytest.mark.parametrize(
    ("name", "hardware_class"),
    [
        ("L40S", "NVIDIA GDDR"),
        ("H200", "NVIDIA HBM"),
        ("GB10", "DGX Spark"),
        ("M2 Ultra", "Apple Max/Ultra"),
        ("MI100", None),
    ],
)
def test_classes(name, hardware_class):
    assert find_device(name).hardware_class == hardware_class


def test_a_drivers_name_is_settled_by_memory_size_or_not_at_all():
    name = "NVIDIA GeForce RTX 3080"
    assert [row_for_name(name, size * GIB).spec.ceiling_bytes_per_s for size in (10, 12)] == [760e9, 912e9]
    assert row_for_name(name) is None and row_for_name("Orin (nvgpu)", 30 * GIB) is None


def test_one_amd_chip_is_several_cards():
    assert row_for_pci("1002:744c", "cc").product == "AMD Radeon RX 7900 XT"
    assert row_for_pci("1002:744c", None, 24 * GIB).product == "AMD Radeon RX 7900 XTX"
    assert row_for_pci("1002:744c", "c1") is None and row_for_pci("1002:744c", None) is None
    either = row_for_pci("1002:7550", None).spec
    assert (either.ceiling_bytes_per_s, either.peak_flops_per_s) == (645e9, None)


@pytest.mark.parametrize(
    ("typed", "gib"),
    [
        ("2x3090", [24, 24]),
        ("RTX 3090 x 2", [24, 24]),
        ("3090x3", [24] * 3),
        ("2 × 7900 XTX + 3060", [24, 24, 12]),
        ("Ryzen AI Max+ 395 128GB", [128]),
        ("rtx 4090", [24]),
        ("MI300X", [192]),
    ],
)
def test_a_machine_of_several_cards(typed, gib):
    assert [row.spec.memory_bytes // GIB for row in find_rows(typed)] == gib
