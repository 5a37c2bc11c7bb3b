cmake_minimum_required(VERSION 3.26)
project(exact_ops LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

# These follow the user's CXXFLAGS on the command line, and so undo a -ffast-math there. Dropping
# errno and traps changes no result, and lets square roots and selections be vectorised.
set(EXACT_FLOAT_FLAGS
    -O3 -fno-fast-math -fno-unsafe-math-optimizations -ffp-contract=off -fno-math-errno
    -fno-trapping-math)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${EXACT_FLOAT_FLAGS};-fopenmp-simd;-Wall;-Wextra>")
# GCC 13 can move a value through an MMX register and never release the x87 unit. Then `long double`
# gives NaN in the rest of the process, which breaks cuBLAS and cuFFT.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-mno-mmx>" "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-mno-mmx>")
endif()
# At link time, fast math would add code that turns on flush-to-zero for the whole process.
add_link_options(${EXACT_FLOAT_FLAGS})

include(cmake/torch.cmake)

add_library(exact_common OBJECT
    csrc/layout/adam_update.cpp
    csrc/layout/fast_probe.cpp
    csrc/layout/fingerprint.cpp
    csrc/layout/kernel_choice.cpp
    csrc/layout/lines.cpp
    csrc/layout/overlap.cpp
    csrc/layout/plan.cpp
    csrc/layout/products.cpp
    csrc/layout/result.cpp
    csrc/torch/adam.cpp
    csrc/torch/attention.cpp
    csrc/torch/binned_sums.cpp
    csrc/torch/call.cpp
    csrc/torch/checks.cpp
    csrc/torch/fingerprint.cpp
    csrc/torch/line_call.cpp
    csrc/torch/lines.cpp
    csrc/torch/operands.cpp
    csrc/torch/paged_attention.cpp
    csrc/torch/products.cpp
    csrc/torch/quantize.cpp
    csrc/torch/routines.cpp
    csrc/torch/split_products.cpp
    csrc/torch/tensor.cpp)
target_link_libraries(exact_common PUBLIC torch_stable ${CMAKE_DL_LIBS})

# A library that registers one device's kernels when it is loaded.
function(add_backend name)
  add_library(${name} MODULE ${ARGN})
  target_link_libraries(${name} PRIVATE exact_common)
  install(TARGETS ${name} DESTINATION exact_ops)
endfunction()

add_backend(exact_cpu
    csrc/cpu/adam.cpp
    csrc/cpu/arithmetic_bfloat16.cpp
    csrc/cpu/arithmetic_float16.cpp
    csrc/cpu/arithmetic_floats.cpp
    csrc/cpu/arithmetic_integers.cpp
    csrc/cpu/array_routines.cpp
    csrc/cpu/attention.cpp
    csrc/cpu/binned_sums.cpp
    csrc/cpu/convolution_routines.cpp
    csrc/cpu/fast_attention.cpp
    csrc/cpu/fast_products.cpp
    csrc/cpu/fingerprint.cpp
    csrc/cpu/formulas.cpp
    csrc/cpu/function_routines.cpp
    csrc/cpu/functions.cpp
    csrc/cpu/isa.cpp
    csrc/cpu/layer_routines.cpp
    csrc/cpu/products.cpp
    csrc/cpu/quantize.cpp
    csrc/cpu/random.cpp
    csrc/cpu/rows.cpp
    csrc/cpu/run.cpp
    csrc/cpu/staging.cpp
    csrc/cpu/sums.cpp
    csrc/torch/cpu.cpp
    csrc/torch/schemas.cpp)

# GCC would copy and clear these kernels' arrays 16 bytes at a time, which stalls the wider loads
# that follow, and doubles their time.
include(CheckCXXCompilerFlag)
check_cxx_compiler_flag(-mstore-max=512 EXACT_HAS_STORE_MAX)
if(EXACT_HAS_STORE_MAX)
  set_source_files_properties(csrc/cpu/convolution_routines.cpp csrc/cpu/layer_routines.cpp PROPERTIES
      COMPILE_OPTIONS "-mmove-max=512;-mstore-max=512")
endif()

include(cmake/cuda.cmake)
include(cmake/sycl.cmake)

pybind11_add_module(_referee NO_EXTRAS csrc/referee/module.cpp)
install(TARGETS _referee DESTINATION exact_ops)
