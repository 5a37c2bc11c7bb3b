"""FFTs of any length are about as accurate as torch's, and one transform serves all their forms."""

import numpy
import torch

import exact_ops
from support import assert_same_bits, each, ordinary


def error(found, real):
    return float((found.cpu() - real).norm() / real.norm())


@each(
    "lengths",
    [range(1, 70), [121, 243, 625, 1024, 1025, 3721, 4096, 4099], [65537, 2**17, 3 * 5**7]],
)
def test_any_length(target, lengths):
    for n in lengths:
        x = torch.view_as_complex(ordinary([2, n, 2]))
        real = torch.from_numpy(numpy.fft.fft(x.cdouble().numpy()))  # MKL's is rougher on some CPUs
        with exact_ops.reproducible():
            ours, wide = (torch.fft.fft(y.to(target)) for y in (x, x.cdouble()))
            back = torch.fft.ifft(wide)
        assert error(ours, real) <= 2 * error(torch.fft.fft(x), real) + 2.0**-23, n
        assert max(error(wide, real), error(back, x)) < 2e-15, n


@each("n", [12, 67, 2048])
def test_real_input_and_the_dimension_change_no_bit(device, n):
    x = ordinary([3, n, 5], device=device)
    with exact_ops.reproducible():
        whole = torch.view_as_real(torch.fft.fft(x.cfloat(), dim=1))
        assert_same_bits(torch.view_as_real(torch.fft.rfft(x, dim=1)), whole[:, : n // 2 + 1])
        assert_same_bits(torch.view_as_real(torch.fft.fft(x.mT.contiguous()).mT), whole)


def test_a_constant_has_one_frequency_and_istft_undoes_stft(device):
    with exact_ops.reproducible():
        assert torch.fft.rfft(torch.ones(64, device=device)).abs().tolist() == [64] + [0] * 32
        x, window = ordinary([2, 1600], device=device), torch.hann_window(400, device=device)
        spectrum = torch.stft(x, 400, 160, window=window, return_complex=True)
        assert (torch.istft(spectrum, 400, 160, window=window) - x).abs().max() < 1e-5
