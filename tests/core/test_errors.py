"""Bad input gets an error that names the op and the cause, and nothing is written."""

import warnings
from fractions import Fraction

import pytest
import torch

import exact_ops
from support import CALLS, DIV, each, operands_for


def assert_refused(call, operands, cause, kind=RuntimeError, out=None):
    pattern = f"exact_ops.{call.name if 'floor' not in str(call) else 'floor_divide'}.*{cause}"
    if out is None:
        with pytest.raises(kind, match=pattern):
            call(*operands)
        out = torch.full([4], 5.0, device=getattr(operands[0], "device", "cpu"))
    before = out.clone()
    with pytest.raises(kind, match=pattern):
        call(*operands, out=out)
    assert torch.equal(out, before)
    assert out._version == 0


@each("call", [call for call in CALLS if call.arity > 1])
def test_shapes_that_do_not_broadcast(device, call):
    operands = [*operands_for(call, [4], device=device)[1:], torch.ones(3, device=device)]
    assert_refused(call, operands, r"shapes \[4\], .*\[3\].* do not broadcast")
    with pytest.raises(RuntimeError, match="do not broadcast"):
        call(*(x.to("meta") for x in operands))


@each("call", CALLS)
def test_unsupported_tensors(device, call):
    x = torch.ones(4, device=device)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch calls some of these beta or deprecated
        unsupported = {
            "complex64": x.cfloat(),
            "float8_e4m3fn": x.to(torch.float8_e4m3fn),
            "uint16": x.to(torch.uint16),
            "uint64": x.to(torch.uint64),
            "qint8": torch.quantize_per_tensor(x, 1, 0, torch.qint8),
            "sparse_coo": x.to_sparse(),
            "sparse_csr": x[None].to_sparse_csr(),
            "nested": torch.nested.nested_tensor([x, x[:2]]),
            "(nested|jagged)": torch.nested.nested_tensor([x, x[:2]], layout=torch.jagged),
        }
    for name, tensor in unsupported.items():
        assert_refused(call, [tensor] * call.arity, f"{name} tensors are not supported")


@each("call", CALLS)
def test_operands_that_are_no_tensors_or_real_numbers(call):
    for wrong in (1j, "1", None, [1.0], Fraction(1, 3)):
        operands = [*operands_for(call, [4])[1:], wrong]
        assert_refused(call, operands, f"must be a tensor.*not {type(wrong).__name__}", TypeError)


def test_numbers_where_torch_takes_none():
    x = torch.ones(4)
    for function, operands in (
        (exact_ops.sqrt, [4.0]),
        (exact_ops.lerp, [0, x, x]),
        (exact_ops.addcmul, [x, x, 2]),
    ):
        with pytest.raises(TypeError, match="must be a tensor, not"):
            function(*operands)
    with pytest.raises(RuntimeError, match="value must be a number or a 0-dim tensor"):
        exact_ops.addcdiv(x, x, x, value=x)


def test_python_ints_beyond_64_bits():
    for number in (2**64, -(2**63) - 1):
        assert_refused(DIV, [torch.ones(4), number], "Python int must lie in", OverflowError)


def test_unknown_rounding_mode():
    for div in (exact_ops.div, torch.ops.exact.div):
        with pytest.raises(RuntimeError, match=r"exact_ops\.div: rounding_mode .* not 'ceil'"):
            div(torch.ones(1), 2, rounding_mode="ceil")


@each("call", CALLS)
def test_out_of_the_wrong_type_or_shape(device, call):
    operands = operands_for(call, [4], device=device)
    for dtype in (torch.int64, torch.bool, torch.complex64):
        out = torch.ones(4, dtype=dtype, device=device)
        assert_refused(call, operands, f"cannot be cast to out's dtype {dtype}", out=out)
    for shape in ([], [3], [2, 4]):
        assert_refused(call, operands, "out has shape", out=torch.ones(shape, device=device))
    with pytest.raises(TypeError, match="out must be a tensor"):
        call(*operands, out=[])


def test_tensors_on_two_devices(gpu):
    here, there = torch.ones(4), torch.ones(4, device=gpu)
    for operands in ([here, there], [there, here], [there[0], here], [there, here[:1]]):
        assert_refused(DIV, operands, "one device")
    assert_refused(DIV, [there, there], "one device", out=here)
    assert_refused(DIV, [here, here], "one device", out=there)


def test_freed_storage(device):
    x = torch.ones(4, device=device)
    x.untyped_storage().resize_(0)
    assert_refused(DIV, [x, 2], "storage is too small")


def test_result_too_large_to_allocate(device):
    x = torch.ones(1, device=device).expand(2**28)
    kind = RuntimeError if device.type == "cpu" else torch.OutOfMemoryError  # as in torch
    for call in (DIV, DIV.operator, exact_ops.reproducible()(torch.div)):
        with pytest.raises(kind, match=r"exact_ops\.div: .*out of memory"):
            call(x[:, None], x)


@each("shapes", [([2**31, 1], [2**31]), ([2**40, 1], [2**40])])
def test_result_too_large_to_count_is_not_out_of_memory(device, shapes):
    a, b = (torch.ones(1, device=device).expand(shape) for shape in shapes)
    with pytest.raises(RuntimeError, match=r"exact_ops\.div: .* is too large for any tensor$"):
        DIV(a, b)


def test_too_many_dimensions():
    with pytest.raises(RuntimeError, match="at most 64 dimensions"):
        DIV(torch.ones([1] * 65), 2)


def test_native_operator_checks_the_dtype_that_it_is_given():
    x = torch.ones(4)
    for operand, dtype in (
        (x, torch.int32),
        (x.int(), torch.int32),
        (x, torch.bool),
        (x, torch.complex64),
    ):
        with pytest.raises(RuntimeError, match=r"exact_ops\.sqrt"):
            torch.ops.exact._sqrt(operand, dtype)


@pytest.mark.parametrize(
    ("key", "cause"),
    [("CUDA", "without its cuda back end.*EXACT_OPS_CUDA=ON"), ("MPS", "no back end for mps")],
)
def test_device_without_a_back_end(key, cause):
    operator = torch.ops.exact._sqrt.default
    if operator.has_kernel_for_dispatch_key(key):
        pytest.skip(f"the {key} back end is loaded")

    class Elsewhere(torch.Tensor):
        device, is_cpu = torch.device(key.lower()), False

    keys = torch.DispatchKeySet(getattr(torch.DispatchKey, key))
    with pytest.raises(RuntimeError, match=f"exact_ops.sqrt: .*{cause}"):
        operator.redispatch(keys, torch.ones(1).as_subclass(Elsewhere), torch.float32)
