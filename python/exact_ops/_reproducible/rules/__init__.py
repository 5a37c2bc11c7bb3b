"""How `reproducible()` treats each aten op, one file for each kind of op.

A rule's docstring states its formula. tools/list_covered_ops.py makes docs/covered.md of them.
"""

from . import (  # noqa: F401
    activations,
    arithmetic,
    collectives,
    complex_numbers,
    convolution,
    ctc,
    distances,
    embeddings,
    fake_quantize,
    float64,
    fourier,
    functions,
    grids,
    indexing,
    losses,
    normalization,
    optimizers,
    orthogonal,
    products,
    random,
    recurrent,
    reductions,
    resampling,
    running_products,
    samplers,
    solving,
    sorting,
    sparse,
    special,
    unchanged,
)
