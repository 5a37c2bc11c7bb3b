# The target torch_stable. It is found by path, as find_package(Torch) would need the CUDA toolkit.
execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    OUTPUT_VARIABLE TORCH_DIR OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT EXISTS "${TORCH_DIR}/include/torch/csrc/stable/c/shim.h")
  message(FATAL_ERROR "Building exact-ops needs torch 2.10 or later in ${Python_EXECUTABLE}")
endif()

add_library(torch_stable INTERFACE)
target_include_directories(torch_stable SYSTEM INTERFACE "${TORCH_DIR}/include")
target_link_directories(torch_stable INTERFACE "${TORCH_DIR}/lib")
# libtorch has no symbols of its own, but brings in those of whichever devices the user's torch has.
# It is loaded before our libraries are, so they need no run path.
target_link_libraries(torch_stable INTERFACE "-Wl,--push-state,--no-as-needed,-ltorch,-ltorch_cpu,--pop-state")
set(CMAKE_SKIP_RPATH ON)
