// Runs a group of routines for one instruction set.

namespace {

struct Backend {
  static constexpr int kVectorBytes = EXACT_VECTOR_BITS / 8;

  ParallelFor parallel_for;

  template <class Kernel>
  void teams(const Kernel& kernel, int64_t items, routines::TeamSize size) const {
    in_parallel(parallel_for, items, grain_for(size.cost), [&](int64_t begin, int64_t end) {
      struct alignas(kCacheLine) Line {
        char bytes[kCacheLine];
      };
      const std::unique_ptr<Line[]> memory(new Line[size.shared_bytes / kCacheLine + 1]);
      const Kernel own = kernel;  // which no store can change
      for (int64_t item = begin; item < end; ++item) own(item, Team{memory[0].bytes});
    });
  }
};

void run_group(const routines::Call& call, ParallelFor parallel_for) {
  Backend backend{parallel_for};
  EXACT_ROUTINES(EXACT_RUN_ROUTINE)
}

}  // namespace
