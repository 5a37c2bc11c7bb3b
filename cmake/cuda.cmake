# The CUDA back end: built if EXACT_OPS_CUDA is ON, or is AUTO and nvcc is found.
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

# Turns torch's "8.0 9.0+PTX" into CMake's "80-real;90".
function(set_architectures torch_list)
  string(REGEX MATCHALL "[^ ;,\n]+" entries "${torch_list}")
  foreach(entry IN LISTS entries)
    if(NOT entry MATCHES "^([0-9]+)\\.([0-9][af]?)(\\+PTX)?$")
      message(FATAL_ERROR "TORCH_CUDA_ARCH_LIST has '${entry}'; write it as 8.0 or 9.0+PTX")
    elseif(CMAKE_MATCH_3)
      list(APPEND architectures "${CMAKE_MATCH_1}${CMAKE_MATCH_2}")
    else()
      list(APPEND architectures "${CMAKE_MATCH_1}${CMAKE_MATCH_2}-real")
    endif()
  endforeach()
  list(REMOVE_DUPLICATES architectures)
  set(CMAKE_CUDA_ARCHITECTURES ${architectures} PARENT_SCOPE)
endfunction()

if(NOT "$ENV{TORCH_CUDA_ARCH_LIST}" STREQUAL "")
  set_architectures("$ENV{TORCH_CUDA_ARCH_LIST}")
elseif(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE visible RESULT_VARIABLE failed ERROR_QUIET)
  if(failed OR NOT visible MATCHES "^[0-9]")
    set(visible "8.0+PTX")
  endif()
  set_architectures("${visible}")
endif()

set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.6)
  message(FATAL_ERROR "exact-ops needs nvcc 12.6 or later; EXACT_OPS_CUDA=OFF leaves CUDA out")
endif()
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
    csrc/cuda/driver.cu
    csrc/cuda/formulas.cu
    csrc/torch/cuda.cpp)
target_compile_options(exact_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${EXACT_CUDA_FLOAT_FLAGS}>")
