"""Ways to write each op in torch, written out apart from the package's own table."""

import operator
from dataclasses import dataclass

import torch

from exact_ops import testing
from support import ordinary

_WAYS = {
    "div(a, b)": """
        a / b; itruediv(a, b); a.__truediv__(b); a.__itruediv__(b); a.__div__(b); a.__idiv__(b)
        b.__rtruediv__(a); b.__rdiv__(a); torch.div(a, b); torch.div(a, b, out=c)
        torch.div(input=a, other=b); torch.div(x=a, x2=b); torch.div(x2=b, x1=a); a.div(other=b)
        torch.div(a, b, rounding_mode=None, out=None); torch.div(a, b, out=b)
        torch._foreach_div([a], [b]); torch._foreach_div_([a], other=[b])
    """,
    "div(a, 0.1)": """
        a / 0.1; itruediv(a, 0.1); a.div(0.1); a.div_(0.1); torch.div(a, other=0.1)
        a.divide(0.1); a.divide_(0.1); torch.divide(a, 0.1); torch.divide(a, 0.1, out=c)
        a.true_divide(0.1); a.true_divide_(0.1); torch.true_divide(a, 0.1, out=a)
        torch._foreach_div([a], 0.1); torch._foreach_div_((a,), scalar=0.1)
        torch._foreach_div([a], [0.1]); torch._foreach_div_(self=[a], scalars=[0.1])
        aten.div(a, 0.1); aten.div.Tensor(a, 0.1); aten.div_.Scalar(a, 0.1)
        aten._foreach_div.Scalar([a], 0.1)
    """,
    "div(a, s)": "a / s; torch._foreach_div([a], s); torch._foreach_div_([a], s)",
    "div(3, a)": "3 / a; itruediv(3, a); a.__rdiv__(3); a.__rtruediv__(other=3); torch.div(3, a)",
    "div(a, 1e-7, rounding_mode='trunc')": """
        torch.div(a, 1e-7, rounding_mode='trunc'); a.div_(1e-7, rounding_mode='trunc')
        a.divide(1e-7, rounding_mode='trunc'); aten.div.Tensor_mode(a, 1e-7, rounding_mode='trunc')
    """,
    "div(a, 1e-7, rounding_mode='floor')": """
        torch.divide(a, 1e-7, rounding_mode='floor', out=c); a.div(1e-7, rounding_mode='floor')
    """,
    "floor_divide(a, 1e-7)": """
        a // 1e-7; ifloordiv(a, 1e-7); a.__floordiv__(1e-7); a.__ifloordiv__(1e-7)
        a.floor_divide(1e-7); a.floor_divide_(1e-7); torch.floor_divide(a, 1e-7, out=c)
    """,
    "floor_divide(1e7, a)": "1e7 // a; a.__rfloordiv__(1e7); torch.floor_divide(1e7, a)",
    "remainder(a, b)": """
        a % b; imod(a, b); a.__mod__(b); a.__imod__(b); a.remainder(b); a.remainder_(b)
        torch.remainder(a, b); torch.remainder(a, b, out=c)
    """,
    "remainder(3, a)": "3 % a; a.__rmod__(3); torch.remainder(self=3, other=a)",
    "fmod(a, b)": "a.fmod(b); a.fmod_(b); torch.fmod(a, b); torch.fmod(a, b, out=c)",
    "lerp(a, b, c)": """
        a.lerp(b, c); a.lerp_(b, c); torch.lerp(a, weight=c, end=b); torch.lerp(a, b, c, out=c)
        torch._foreach_lerp([a], [b], [c]); torch._foreach_lerp_([a], tensors1=[b], weights=[c])
    """,
    "lerp(a, b, 0.7)": """
        torch.lerp(a, b, 0.7); a.lerp_(b, weight=0.7); torch._foreach_lerp([a], [b], 0.7)
        torch._foreach_lerp_([a], [b], 0.7); torch._foreach_lerp([a], [b], weight=[0.7])
    """,
    "lerp(a, b, s)": "a.lerp(b, s); torch._foreach_lerp_([a], [b], s)",
    "sqrt(a.double())": "torch.float_power(a, 0.5)",
    "rsqrt(a.double())": "a.float_power(-0.5); a.double().float_power_(exponent=-0.5)",
}
for _op, _power in (("sqrt", 0.5), ("rsqrt", -0.5), ("reciprocal", -1)):
    _WAYS[f"{_op}(a)"] = f"""
        a.{_op}(); a.{_op}_(); torch.{_op}(a); torch.{_op}_(a); torch.{_op}(input=a, out=c)
        torch._foreach_{_op}([a]); torch._foreach_{_op}_([a]); aten.{_op}.default(a)
        a ** {_power}; ipow(a, {_power}); pow(a, {float(_power)}); a.pow({_power})
        a.pow_(exponent={_power}); torch.pow(a, {_power}); torch.pow(a, {_power}, out=c)
        torch._foreach_pow([a], {_power}); torch._foreach_pow_([a], [{_power}])
        aten.pow.Tensor_Scalar(a, {_power})
    """
for _op in ("addcdiv", "addcmul"):
    _WAYS[f"{_op}(a, b, c)"] = f"""
        torch.{_op}(a, b, c); a.{_op}_(tensor2=c, tensor1=b); torch._foreach_{_op}([a], [b], [c])
    """
    _WAYS[f"{_op}(a, b, c, value=0.3)"] = f"""
        a.{_op}(b, c, value=0.3); a.{_op}_(b, c, value=0.3); torch.{_op}(a, b, c, value=0.3, out=b)
        torch.{_op}(a, 0.3, b, c); a.{_op}_(0.3, b, c); a.{_op}(0.3, tensor1=b, tensor2=c)
        torch._foreach_{_op}([a], [b], [c], 0.3); torch._foreach_{_op}_([a], [b], [c], value=0.3)
        torch._foreach_{_op}([a], [b], [c], [0.3]); torch._foreach_{_op}_([a], [b], [c], [0.3])
    """
    _WAYS[f"{_op}(a, b, c, value=s)"] = f"""
        a.{_op}(b, c, value=s); torch.{_op}(a, s, b, c)
        torch._foreach_{_op}_([a], [b], [c], s.cpu().view(1))
    """


def _function(source, names):
    return eval(f"lambda a, b, c, s: {source}", names)


@dataclass(frozen=True)
class Way:
    source: str
    meaning: str

    def __str__(self):
        return self.source

    @property
    def op(self):
        return self.meaning.partition("(")[0]

    def function(self):
        """Takes `arguments`, and returns the one result."""
        source = self.source + ("[0]" if "_foreach_" in self.source else "")
        if "_foreach_" in source and "_(" in source:
            source = f"({self.source}, a)[1]"
        return _function(source, {**vars(operator), "torch": torch, "aten": torch.ops.aten})

    def expected(self, arguments):
        def referee(*operands, **options):
            return testing.expected(self.op, *operands, **options)

        return _function(self.meaning, {self.op: referee})(*arguments)


WAYS = [
    Way(source.strip(), meaning)
    for meaning, sources in _WAYS.items()
    for source in sources.replace("\n", ";").split(";")
    if source.strip()
]


def arguments(device, dtype=torch.float32):
    """a, b, c and the 0-dim s. The NaN in `a` has a sign, which torch's ops keep and ours drop."""
    a, b, c = (ordinary((512,), dtype, device, seed) for seed in range(3))
    a = a.abs()
    a[0] = -torch.nan
    return a, b, c, torch.tensor(0.3, dtype=dtype, device=device)
