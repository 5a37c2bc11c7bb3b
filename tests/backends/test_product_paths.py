"""Which kernel a product takes on cards that are not here, from their data sheets."""

import subprocess

import pytest

from support import ROOT, each

# The architecture, processors, GHz, float32 over float64, and GB/s. For Intel, engines and GHz.
CARDS = {
    "T4": (75, 40, 1.59, 32, 320),
    "A100": (80, 108, 1.41, 2, 2039),
    "RTX 4090": (89, 128, 2.52, 64, 1008),
    "H100": (90, 132, 1.98, 2, 3350),
    "B200": (100, 148, 1.97, 2, 8000),
    "B300": (103, 148, 1.97, 64, 8000),
    "Arc B580": (160, 2.67),
}
# For 1, 8 and 256 rows by a bfloat16 weight, and then for a float32 square.
PATHS = {
    "T4": "single_rows single_rows tiles tiles",
    "A100": "single_rows few_rows int8 int8",
    "RTX 4090": "single_rows few_rows int8 int8",
    "H100": "single_rows few_rows int8 int8",
    "B200": "single_rows few_rows int8 int8",
    "B300": "single_rows few_rows int8 int8",
    "Arc B580": "single_rows single_rows tiles tiles",
}
SHAPES = [*((rows, 4096, 14336, 2) for rows in (1, 8, 256)), (4096, 4096, 4096, 4)]


@pytest.fixture(scope="module")
def chooser(tmp_path_factory):
    program, source = (
        tmp_path_factory.mktemp("paths") / "chooser",
        ROOT / "tests/backends/path_chooser.cpp",
    )
    subprocess.run(["c++", "-std=c++17", "-w", f"-I{ROOT}/csrc", source, "-o", program], check=True)
    return lambda *numbers: subprocess.check_output(
        [program, *map(str, numbers)], text=True
    ).split()


@each("card", CARDS)
def test_the_choice_for_decoding_and_for_large_products(chooser, card):
    assert [chooser(*shape, *CARDS[card])[0] for shape in SHAPES] == PATHS[card].split()
