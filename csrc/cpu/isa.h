// Which instruction set's loops run: the widest that the CPU has, or EXACT_OPS_CPU_ISA.
#pragma once

#include <string>

#include "kernels.h"

namespace exact::cpu {

struct InstructionSet {
  const char* name;
  bool (*is_supported)();
  Kernel (*find_kernel)(const Plan&);
  AdamKernel* run_adam;
};

// Both throw for a name that is unknown, or a set that the CPU lacks.
const InstructionSet& instruction_set();
void use_instruction_set(const std::string& name);

}  // namespace exact::cpu
