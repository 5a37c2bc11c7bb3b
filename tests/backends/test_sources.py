"""Properties of the native sources that no result shows."""

import subprocess

from support import ROOT, each, included_by

CSRC = ROOT / "csrc"
FAMILIES = ("arithmetic", "formulas", "functions", "products", "quantize", "rows", "sums")
BUILT_ON = {"rows": ("arithmetic", "functions", "sums"), "products": ("sums",)}


@each("backend", ["cpu", "cuda", "sycl"])
@each("family", FAMILIES)
def test_a_familys_kernels_include_no_other_family(backend, family):
    units = [path for path in (CSRC / backend).glob(f"{family}*") if path.suffix in (".cpp", ".cu")]
    assert units
    for unit in units:
        headers = [p for p in included_by([unit]) if p.is_relative_to(CSRC / "math")]
        parts = {p.relative_to(CSRC / "math").with_suffix("").parts[0] for p in headers}
        assert parts & set(FAMILIES) == {family, *BUILT_ON.get(family, ())}, unit


def test_infinities_nans_and_zeros_stay_on_the_quick_path(tmp_path):
    source, program = ROOT / "tests/backends/quick_paths.cpp", tmp_path / "quick_paths"
    subprocess.run(["g++", "-std=c++17", f"-I{CSRC}", source, "-o", program], check=True)
    assert subprocess.check_output([program], text=True) == ""
