// Which instruction set's loops run: the widest that the CPU has, or EXACT_OPS_CPU_ISA.
#pragma once

#include <string>

#ifndef EXACT_HAS_WIDER_SETS
#ifdef __x86_64__
#define EXACT_HAS_WIDER_SETS 1
#else
#define EXACT_HAS_WIDER_SETS 0
#endif
#endif

// A function of each_isa.h, for each instruction set in turn.
#if EXACT_HAS_WIDER_SETS
#define EXACT_EACH_ISA(...) avx512::__VA_ARGS__, avx2::__VA_ARGS__, baseline::__VA_ARGS__
#else
#define EXACT_EACH_ISA(...) baseline::__VA_ARGS__
#endif

namespace exact::cpu {

inline constexpr int kInstructionSets = EXACT_HAS_WIDER_SETS ? 3 : 1;

// Its place in EXACT_EACH_ISA. Both throw for a name that is unknown, or a set that the CPU lacks.
int instruction_set();
void use_instruction_set(const std::string& name);

const char* name_of_instruction_set(int isa);

}  // namespace exact::cpu
