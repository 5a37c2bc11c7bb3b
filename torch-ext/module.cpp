// The kernel hub loads a library by importing it. Loading registers the operators, so the module
// itself is empty.
#include <Python.h>

// Two levels of macro, so that the builder's name is expanded before it is pasted.
#define EXACT_EMPTY_MODULE(name) EXACT_EMPTY_MODULE_NAMED(name)
#define EXACT_EMPTY_MODULE_NAMED(name)                          \
  PyMODINIT_FUNC PyInit_##name() {                              \
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, #name}; \
    return PyModuleDef_Init(&module);                           \
  }

EXACT_EMPTY_MODULE(TORCH_EXTENSION_NAME)
