// LibTorch's stable ABI, and the names of the native operators.
//
// Each op `x` is registered four times, with tensors for operands and the result's dtype spelt
// out. Python works that out (promotion.py), because fake tensors need it too and the 2.10 ABI
// cannot read the default dtype.
//   _x           differentiable; this is what traced graphs and exported programs hold
//   _x_bare      the same kernel without autograd, for eager calls that need no gradient
//   _x_into      writes to `out`
//   _x_compiled  what Inductor's code calls. It takes the dtype's number, because AOTInductor
//                before torch 2.12 hands an operator the wrong ScalarType.
#pragma once

#ifndef TORCH_TARGET_VERSION
#define TORCH_TARGET_VERSION 0x020a000000000000
#endif

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/tensor.h>

// The kernel hub gives each build a namespace of its own.
#ifndef TORCH_EXTENSION_NAME
#define TORCH_EXTENSION_NAME exact
#endif

// A second level of macro, so that the namespace is expanded before torch pastes it.
#define EXACT_LIBRARY_FRAGMENT(ns, library) STABLE_TORCH_LIBRARY_FRAGMENT(ns, library)
#define EXACT_LIBRARY_IMPL(ns, key, library) STABLE_TORCH_LIBRARY_IMPL(ns, key, library)
