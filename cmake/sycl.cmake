# The SYCL back end: built if EXACT_OPS_SYCL is ON, or is AUTO and icpx is found.
set(EXACT_OPS_SYCL "$ENV{EXACT_OPS_SYCL}" CACHE STRING "Build the SYCL back end: AUTO, ON or OFF")
if(EXACT_OPS_SYCL STREQUAL "")
  set(EXACT_OPS_SYCL AUTO)
elseif(NOT EXACT_OPS_SYCL)
  return()
endif()

find_program(ICPX icpx)
if(NOT ICPX)
  if(EXACT_OPS_SYCL STREQUAL "AUTO")
    message(STATUS "No icpx: building exact-ops without SYCL")
    return()
  endif()
  message(FATAL_ERROR "EXACT_OPS_SYCL is on, but icpx is not in PATH")
endif()

# torch hands us its sycl::queue, so both must come from one oneAPI release. torch writes 2025.3.2
# as 20250302.
execute_process(COMMAND "${ICPX}" --version OUTPUT_VARIABLE banner COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCH "20[0-9][0-9]\\.[0-9]+" ONEAPI_RELEASE "${banner}")
file(STRINGS "${TORCH_DIR}/version.py" torch_xpu REGEX "^xpu")
if(torch_xpu MATCHES "(20[0-9][0-9])0?([0-9]+)[0-9][0-9]")
  set(torch_release "${CMAKE_MATCH_1}.${CMAKE_MATCH_2}")
  if(NOT torch_release STREQUAL ONEAPI_RELEASE)
    message(FATAL_ERROR "This torch needs icpx ${torch_release}, but ${ICPX} is ${ONEAPI_RELEASE}. "
                        "Put that release first in PATH, or set EXACT_OPS_SYCL=OFF.")
  endif()
endif()
message(STATUS "Building exact-ops for SYCL with oneAPI ${ONEAPI_RELEASE}")

# For both the device compile and the device link: the two -foffload-fp32 flags do nothing unless
# both steps get them, and without the two before them a constant divisor becomes a multiplication.
# With an image for each kernel, the driver compiles only those that are used.
set(EXACT_SYCL_FLAGS
    -fsycl -O3 -fno-sycl-id-queries-fit-in-int
    -fno-fast-math -ffp-contract=off -foffload-fp32-prec-div -foffload-fp32-prec-sqrt
    -fsycl-device-code-split=per_kernel)

# The sources that hold kernels. They alone need icpx.
set(EXACT_SYCL_KERNEL_SOURCES
    csrc/sycl/adam.cpp
    csrc/sycl/arithmetic_bfloat16.cpp
    csrc/sycl/arithmetic_float16.cpp
    csrc/sycl/arithmetic_floats.cpp
    csrc/sycl/arithmetic_integers.cpp
    csrc/sycl/array_routines.cpp
    csrc/sycl/attention.cpp
    csrc/sycl/binned_sums.cpp
    csrc/sycl/convolution_routines.cpp
    csrc/sycl/fast_attention.cpp
    csrc/sycl/fast_products.cpp
    csrc/sycl/fingerprint.cpp
    csrc/sycl/formulas.cpp
    csrc/sycl/function_routines.cpp
    csrc/sycl/functions.cpp
    csrc/sycl/layer_routines.cpp
    csrc/sycl/products.cpp
    csrc/sycl/quantize.cpp
    csrc/sycl/random.cpp
    csrc/sycl/rows.cpp
    csrc/sycl/sums.cpp
    csrc/sycl/sums_index_add.cpp)

# CMake has one C++ compiler for a project, so icpx runs in custom commands.
set(sycl_objects)
foreach(source IN LISTS EXACT_SYCL_KERNEL_SOURCES)
  cmake_path(GET source STEM name)
  set(object "${PROJECT_BINARY_DIR}/sycl_${name}.o")
  add_custom_command(
      OUTPUT "${object}" DEPENDS "${source}" DEPFILE "${object}.d" VERBATIM
      COMMAND "${ICPX}" ${EXACT_SYCL_FLAGS} -std=c++17 -fPIC -fvisibility=hidden -no-intel-lib
              -Wall -Wextra -Wno-bitwise-instead-of-logical -MD -MF "${object}.d"
              -c "${PROJECT_SOURCE_DIR}/${source}" -o "${object}")
  list(APPEND sycl_objects "${object}")
endforeach()
set(sycl_images "${PROJECT_BINARY_DIR}/sycl_images.o")
add_custom_command(
    OUTPUT "${sycl_images}" DEPENDS ${sycl_objects} VERBATIM
    COMMAND "${ICPX}" ${EXACT_SYCL_FLAGS} -fPIC -fsycl-link ${sycl_objects} -o "${sycl_images}")
add_custom_target(exact_sycl_kernels DEPENDS "${sycl_images}")

file(REAL_PATH "${ICPX}" oneapi)
cmake_path(GET oneapi PARENT_PATH oneapi)
cmake_path(GET oneapi PARENT_PATH oneapi)
add_library(exact_sycl OBJECT csrc/sycl/device_check.cpp csrc/sycl/run.cpp)
add_dependencies(exact_sycl exact_sycl_kernels)
target_include_directories(exact_sycl SYSTEM PUBLIC "${oneapi}/include")
target_compile_definitions(exact_sycl PUBLIC SYCL_DISABLE_FSYCL_SYCLHPP_WARNING)
# An XPU torch has loaded libsycl already, so this needs no run path either.
target_link_libraries(exact_sycl PUBLIC ${sycl_objects} "${sycl_images}" "${oneapi}/lib/libsycl.so")

add_backend(exact_xpu csrc/torch/xpu.cpp)
target_link_libraries(exact_xpu PRIVATE exact_sycl)
# pip's build isolation hides the user's torch from the check above. With the release in its name,
# the library is never loaded into a torch of another.
string(REPLACE "." "_" suffix "${ONEAPI_RELEASE}")
set_target_properties(exact_xpu PROPERTIES OUTPUT_NAME "exact_xpu_${suffix}")

# For the tests alone; `.ci/sycl` builds them.
add_library(exact_sycl_cpu_device MODULE EXCLUDE_FROM_ALL tests/backends/sycl/cpu_device.cpp)
target_link_libraries(exact_sycl_cpu_device PRIVATE exact_common exact_sycl)
add_library(exact_hide_float64 MODULE EXCLUDE_FROM_ALL tests/backends/sycl/hide_float64.cpp)
target_include_directories(exact_hide_float64 SYSTEM PRIVATE "${oneapi}/include")
target_link_libraries(exact_hide_float64 PRIVATE ${CMAKE_DL_LIBS})
