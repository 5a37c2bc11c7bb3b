"""CUDA's autocast, for any device. The lists are those of torch 2.13, whichever torch runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Callable

import torch
from torch import Tensor

from .._core.torch_private import (
    BLOCK_KEY,
    any_autocast_is_on,
    argument_names,
    excluded_keys,
    included_keys,
    with_callers_keys,
    with_keys,
)
from .rules.table import tensors_in

KEYS = torch.DispatchKeySet(torch.DispatchKey.AutocastCPU)
KEYS = KEYS.add(torch.DispatchKey.AutocastCUDA).add(torch.DispatchKey.AutocastXPU)
KEYS_AND_OURS = KEYS.add(BLOCK_KEY)

# `trace` is a `sum` on CUDA.
# `_grouped_mm` is our addition: transformers takes it on a CPU where it takes `bmm` on a GPU.
# So are the FFTs, `ctc_loss` and the factorisations, which have no 16-bit form.
_OPS = {
    "lower": """
        _convolution _grouped_mm addbmm addmm addmv addr baddbmm bmm chain_matmul conv1d conv2d
        conv3d conv_tbc conv_transpose1d conv_transpose2d conv_transpose3d convolution einsum
        gru_cell linalg_multi_dot linalg_vecdot linear lstm_cell matmul mm mv prelu rnn_relu_cell
        rnn_tanh_cell scaled_dot_product_attention
    """,
    "float32": """
        _upsample_bicubic2d_aa _upsample_bilinear2d_aa _upsample_nearest_exact1d
        _upsample_nearest_exact2d _upsample_nearest_exact3d acos asin
        binary_cross_entropy_with_logits cdist cosh cosine_embedding_loss cosine_similarity dist
        erfinv exp expm1 frobenius_norm group_norm hinge_embedding_loss huber_loss kl_div l1_loss
        layer_norm log log10 log1p log2 logsumexp margin_ranking_loss mse_loss multi_margin_loss
        multilabel_margin_loss native_layer_norm nll_loss nll_loss2d nuclear_norm pdist
        poisson_nll_loss pow reciprocal renorm rms_norm rsqrt sinh smooth_l1_loss soft_margin_loss
        softplus tan trace triplet_margin_loss upsample_bicubic2d upsample_bilinear2d
        upsample_linear1d upsample_nearest1d upsample_nearest2d upsample_nearest3d
        upsample_trilinear3d

        cholesky cholesky_inverse cholesky_solve ctc_loss fft_fft fft_fft2 fft_fftn fft_hfft
        fft_ifft fft_ifft2 fft_ifftn fft_ihfft fft_irfft fft_irfft2 fft_irfftn fft_rfft fft_rfft2
        fft_rfftn inverse linalg_cholesky linalg_cholesky_ex linalg_det linalg_eigh linalg_eigvalsh
        linalg_inv linalg_inv_ex linalg_lstsq linalg_pinv linalg_slogdet linalg_solve
        linalg_solve_triangular linalg_svd linalg_svdvals pinverse stft svd triangular_solve
    """,
    "float32 unless given": """
        cumprod cumsum linalg_matrix_norm linalg_vector_norm log_softmax norm prod softmax sum
    """,
    "widest": """
        addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot vdot
    """,
    "refused": "binary_cross_entropy",
}
POLICIES = {name: policy for policy, names in _OPS.items() for name in names.split()}


def is_eligible(x: Tensor) -> bool:
    if not x.is_floating_point() or x.dtype is torch.float64:
        return False
    kind = x.device.type
    return kind in ("cpu", "cuda", "xpu") and torch.is_autocast_enabled(kind)


def autocast(x: Any, dtype: torch.dtype | None = None) -> Any:
    if isinstance(x, Tensor) and is_eligible(x):
        return x.to(dtype or torch.get_autocast_dtype(x.device.type))
    return [autocast(y, dtype) for y in x] if type(x) is list else x


def cast(operator: Any, policy: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Sequence[Any]:
    """The positional arguments. No cast is cached, so a weight's gradients add up in its dtype."""
    dtypes = {x.dtype for x in tensors_in(args) if is_eligible(x)}
    if not dtypes:
        return args
    if policy == "refused":
        raise RuntimeError(f"{operator} is unsafe to autocast; use its form with logits")
    if policy == "widest" and len(dtypes) == 1:
        return args
    if policy == "float32 unless given":
        given = {**dict(zip(argument_names(operator), args)), **kwargs}
        if given.get("dtype") is not None:
            return args
    return autocast(list(args), None if policy == "lower" else torch.float32)


def as_in_caller(function: Callable[..., Any], *args: Any) -> Any:
    """Calls it with autocast back on, within a dispatch mode. In inference mode, a composite op
    gets there whole, and its steps need their casts."""
    included, excluded = included_keys(), excluded_keys()
    with with_callers_keys():
        if any_autocast_is_on():
            excluded -= KEYS_AND_OURS - excluded_keys()
        # The ops within take a new note of their caller's keys.
        with with_keys(included, excluded.remove(torch.DispatchKey.PythonTLSSnapshot)):
            return function(*args)
