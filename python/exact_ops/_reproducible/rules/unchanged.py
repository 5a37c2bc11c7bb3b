"""Ops that are exact in torch"""

from .table import TABLE, Rule

# These round nothing, so they may have tensors of any kind. Views are known by their schemas.
_MOVES = """
    _assert_async _assert_scalar _assert_tensor_metadata _chunk_cat _conj_physical
    _cudnn_rnn_flatten_weight _efficientzerotensor _has_same_storage_numel _is_all_true _is_any_true
    _local_scalar_dense _nested_tensor_from_mask_left_aligned _new_zeros_with_same_feature_meta
    _pack_padded_sequence _pin_memory _unsafe_index _unsafe_masked_index
    _unsafe_view _use_cudnn_rnn_flatten_weight
    block_diag cat channel_shuffle clone complex conj_physical constant_pad_nd diag_embed
    diagonal_backward embedding empty empty_like empty_permuted empty_strided eye flip full
    full_like gather im2col index index_fill index_select is_pinned is_same_size is_set_to
    lift_fresh_copy masked_fill masked_scatter masked_scatter_backward masked_select
    native_channel_shuffle new_empty new_empty_strided new_full new_ones new_zeros nonzero
    nonzero_static ones ones_like pixel_shuffle pixel_unshuffle record_stream reflection_pad1d
    reflection_pad2d reflection_pad3d repeat repeat_interleave replication_pad1d replication_pad2d
    replication_pad3d resize_ resize_as_ roll rot90 scalar_tensor select_backward set_
    slice_backward stack sym_constrain_range sym_constrain_range_for_size take tril tril_indices
    triu triu_indices unsafe_split unsafe_split_with_sizes where zero_ zeros zeros_like
"""
# Comparisons, integer ops, and single IEEE operations.
_EXACT = """
    __lshift__ __rshift__ _amp_update_scale_ _cummax_helper _cummin_helper abs adaptive_max_pool2d
    adaptive_max_pool3d all any argmax argmin bitwise_and bitwise_left_shift bitwise_not bitwise_or
    bitwise_right_shift bitwise_xor bucketize ceil count_nonzero cummax cummin eq floor frac frexp
    gcd ge gt heaviside isinf isnan isneginf isposinf lcm le logical_and logical_not logical_or
    logical_xor lt nan_to_num ne neg nextafter searchsorted sgn sign trunc
"""

TABLE.update(dict.fromkeys(_MOVES.split(), Rule("unchanged", takes_any=True)))
TABLE.update(dict.fromkeys(_EXACT.split(), Rule("unchanged")))
