"""Results that other stacks got wrong. Each row names the public report."""

import pytest
import torch

import exact_ops
from support import assert_same_bits, each


def _of(dtype):
    return lambda value: torch.tensor(value, dtype=dtype)


float16, bfloat16, float32 = map(_of, (torch.float16, torch.bfloat16, torch.float32))
int32, int64 = map(_of, (torch.int32, torch.int64))

REPORTED = [
    ("pytorch/pytorch#186618", "div", [float32(49.5), 50], {}, float32(0.9900000095367432)),
    ("pytorch/pytorch#141753", "div", [11, float32(7.0)], {}, float32(1.5714285373687744)),
    ("pytorch/pytorch#157959", "div", [float32(3.0), 101], {}, float32(0.029702970758080482)),
    (
        "Xilinx/brevitas#1594",
        "div",
        [float32(20000000000.0), float32(255.0)],
        {},
        float32(78431376.0),
    ),
    ("triton-lang/triton#10661", "div", [float32(4.6875), float32(0.9375)], {}, float32(5.0)),
    ("pytorch/pytorch#88965", "div", [float16(3388.0), 524288], {}, float16(0.00646209716796875)),
    ("pytorch/TensorRT#4850", "div", [int64(3), 10], {}, float32(0.30000001192092896)),
    (
        "pytorch/pytorch#31250",
        "sqrt",
        [float32(0.5158079862594604)],
        {},
        float32(0.718197762966156),
    ),
    ("tensorflow/tensorflow#123551", "rsqrt", [bfloat16(0.53125)], {}, bfloat16(1.375)),
    (
        "pytorch/pytorch#197895",
        "floor_divide",
        [float32(1.0), float32(0.10000000149011612)],
        {},
        float32(9.0),
    ),
    (
        "pytorch/pytorch#184408",
        "div",
        [float32(14.999999046325684), float32(3.0)],
        {"rounding_mode": "trunc"},
        float32(4.0),
    ),
    (
        "pytorch/pytorch#193754",
        "floor_divide",
        [bfloat16(560.0), bfloat16(3.0)],
        {},
        bfloat16(186.0),
    ),
    ("pytorch/pytorch#186164", "floor_divide", [int64(-7), int64(3)], {}, int64(-3)),
    (
        "pytorch/pytorch#198057",
        "remainder",
        [float32(1.0000000200408773e20), float32(3.0)],
        {},
        float32(2.0),
    ),
    (
        "pytorch/pytorch#89764",
        "addcmul",
        [
            float32(-0.030000001192092896),
            float32(0.10000000149011612),
            float32(0.30000001192092896),
        ],
        {"value": 1},
        float32(4.470348535789981e-10),
    ),
    (
        "pytorch/pytorch#176797",
        "lerp",
        [float32(0.9097462296485901), float32(0.9827854633331299), 0.1],
        {},
        float32(0.9170501828193665),
    ),
    (
        "pytorch/pytorch#184406",
        "div",
        [int32(-2147483648), int32(-1)],
        {"rounding_mode": "trunc"},
        int32(-2147483648),
    ),
]


@each("shape", [(), (100,)])
@pytest.mark.parametrize("case", REPORTED, ids=lambda case: case[0])
def test_reported_case(target, case, shape):
    _, name, operands, options, result = case
    operands = [
        x.expand(shape).contiguous().to(target) if torch.is_tensor(x) else x for x in operands
    ]
    for namespace in (exact_ops, torch.ops.exact):
        assert_same_bits(getattr(namespace, name)(*operands, **options), result.expand(shape))


@each("dtype", [torch.int64, torch.int8, torch.uint8])
def test_integers_by_a_number_give_float32_quotients(target, dtype):
    x = torch.arange(5, dtype=dtype, device=target)
    assert_same_bits(exact_ops.div(x, 10), float32([0, 0.1, 0.2, 0.3, 0.4]))
    assert_same_bits(exact_ops.div(x, True), float32([0, 1, 2, 3, 4]))


def test_bools_by_a_number_give_float32_quotients(target):
    x = torch.tensor([False, True], device=target)
    assert_same_bits(exact_ops.div(x, 10), float32([0, 0.1]))
    assert_same_bits(exact_ops.div(x, True), float32([0, 1]))


def test_float32_floor_division_keeps_its_type_and_the_sign_of_zero(target):
    a, b = float32([[0.0, -0.0, 0.0, -0.0, 1, -1], [3, 3, -3, -3, 3, -3]]).to(target)
    assert_same_bits(exact_ops.floor_divide(a, b), float32([0.0, -0.0, -0.0, 0.0, 0.0, 0.0]))
