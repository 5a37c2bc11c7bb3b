# The CUDA back end: built if EXACT_OPS_CUDA is ON, or is AUTO and nvcc can serve this machine.
set(EXACT_OPS_CUDA AUTO CACHE STRING "Build the CUDA back end: AUTO, ON or OFF")
if(NOT EXACT_OPS_CUDA)
  return()
endif()

find_program(CMAKE_CUDA_COMPILER
    NAMES $ENV{CUDACXX} nvcc HINTS $ENV{CUDA_HOME}/bin PATHS /usr/local/cuda/bin)
if(NOT CMAKE_CUDA_COMPILER)
  if(EXACT_OPS_CUDA STREQUAL "AUTO")
    message(STATUS "No nvcc: building exact-ops without CUDA")
    return()
  endif()
  message(FATAL_ERROR "EXACT_OPS_CUDA is on, but nvcc is in neither PATH nor CUDA_HOME/bin")
endif()

# pip hides a build's output, so the package keeps the notice, for the self-check and for errors.
function(give_notice text)
  message(WARNING "${text}")
  file(WRITE "${PROJECT_BINARY_DIR}/cuda_notice.txt" "${text}\n")
  install(FILES "${PROJECT_BINARY_DIR}/cuda_notice.txt" DESTINATION exact_ops)
endfunction()

include("${CMAKE_CURRENT_LIST_DIR}/cuda_architectures.cmake")
if(CUDA_OBSTACLE AND EXACT_OPS_CUDA STREQUAL "AUTO")
  give_notice("CUDA was left out of this build, as ${CUDA_OBSTACLE}. Reinstall with another nvcc in CUDACXX.")
  return()
elseif(CUDA_OBSTACLE)
  message(FATAL_ERROR "EXACT_OPS_CUDA is on, but ${CUDA_OBSTACLE}")
elseif(UNSERVED_GPUS)
  give_notice("This build has no kernels for ${UNSERVED_GPUS}, as nvcc ${NVCC_VERSION} cannot make them.")
endif()

# The runtime is linked in, and needs a driver of its own major version. The self-check repeats
# this with the user's torch, which pip's build isolation hides.
file(STRINGS "${TORCH_DIR}/version.py" torch_cuda REGEX "^cuda")
if(torch_cuda MATCHES "([0-9]+)\\.[0-9]+")
  set(torch_major ${CMAKE_MATCH_1})
  if(NOT NVCC_VERSION MATCHES "^${torch_major}\\.")
    message(WARNING "nvcc is ${NVCC_VERSION}, but torch was built with CUDA ${torch_major}")
  endif()
endif()
file(WRITE "${PROJECT_BINARY_DIR}/cuda_version.txt" "${NVCC_VERSION}\n")
install(FILES "${PROJECT_BINARY_DIR}/cuda_version.txt" DESTINATION exact_ops)

set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
enable_language(CUDA)
message(STATUS "Building exact-ops for CUDA architectures ${CMAKE_CUDA_ARCHITECTURES}")

# nvcc defines no macro for fast math, and no later option undoes all of it.
if("${CMAKE_CUDA_FLAGS} $ENV{NVCC_PREPEND_FLAGS} $ENV{NVCC_APPEND_FLAGS}" MATCHES
   "use_fast_math|ftz[= ]true|prec-(div|sqrt)[= ]false|fmad[= ]true")
  message(FATAL_ERROR "exact-ops needs IEEE 754 arithmetic: remove '${CMAKE_MATCH_0}' from nvcc's flags")
endif()
set(EXACT_CUDA_FLOAT_FLAGS --fmad=false --ftz=false --prec-div=true --prec-sqrt=true)

add_backend(exact_cuda
    csrc/cuda/adam.cu
    csrc/cuda/arithmetic_bfloat16.cu
    csrc/cuda/arithmetic_float16.cu
    csrc/cuda/arithmetic_floats.cu
    csrc/cuda/arithmetic_integers.cu
    csrc/cuda/array_routines.cu
    csrc/cuda/attention.cu
    csrc/cuda/attention_blocks.cu
    csrc/cuda/binned_sums.cu
    csrc/cuda/convolution_routines.cu
    csrc/cuda/driver.cu
    csrc/cuda/fast_attention.cu
    csrc/cuda/fast_attention_mma.cu
    csrc/cuda/fast_attention_rows.cu
    csrc/cuda/fast_few_rows.cu
    csrc/cuda/fast_mma.cu
    csrc/cuda/fast_products.cu
    csrc/cuda/fingerprint.cu
    csrc/cuda/formulas.cu
    csrc/cuda/function_routines.cu
    csrc/cuda/functions_bfloat16.cu
    csrc/cuda/functions_float16.cu
    csrc/cuda/functions_others.cu
    csrc/cuda/layer_routines.cu
    csrc/cuda/products.cu
    csrc/cuda/products_few_rows.cu
    csrc/cuda/products_int8.cu
    csrc/cuda/quantize.cu
    csrc/cuda/random.cu
    csrc/cuda/rows.cu
    csrc/cuda/sums.cu
    csrc/cuda/sums_index_add.cu
    csrc/torch/cuda.cpp)
target_compile_options(exact_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${EXACT_CUDA_FLOAT_FLAGS}>")

# Hopper's own instructions run on no other card, whichever ones the rest is built for.
add_library(exact_hopper OBJECT
    csrc/cuda/fast_attention_hopper.cu csrc/cuda/fast_hopper.cu csrc/cuda/products_hopper.cu)
set_target_properties(exact_hopper PROPERTIES CUDA_ARCHITECTURES 90a-real)
target_compile_options(exact_hopper PRIVATE ${EXACT_CUDA_FLOAT_FLAGS})
target_link_libraries(exact_cuda PRIVATE exact_hopper)
