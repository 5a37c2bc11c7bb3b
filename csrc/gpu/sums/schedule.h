// Distributes the lines of a sum or a cumsum over teams and blocks.
#pragma once

#include "cumsum_thread.h"

namespace exact::gpu {

// Launch: launch(Kernel{}, job, blocks, threads, shared bytes), and `has_float64`.
template <class T, class Launch>
class SumSchedule {
 public:
  SumSchedule(const LinePlan& plan, const Launch& launch)
      : plan_(plan), launch_(launch), job_(plan) {
    const Divisor divisor = Divisor::of(plan.divisor);
    job_.divisor.set(0, divisor.count);
    job_.divisor.set(1, bits_of(divisor.inverse));
    job_.divisor.set(2, bits_of(divisor.slack));
    job_.result = plan.result;
    job_.result_bytes = size_of(plan.result);
    job_.packed = plan.along.rank == 1 ? plan.along.strides[kX][0] == 1
                                       : has_packs(plan, plan.along, kX, kLengthOfPack<T>);
  }

  template <template <class, int> class Terms>
  void sum() {
    const int width = launch_.has_float64 ? width_of_thread() : 1;
    choose_teams(width, kSumTermsOfThread);
    cut_into_parts(width, kBlockBits, kThreadsOfDevice);
    if (launch_.has_float64) {
      add_parts<Terms>(width);
      if (job_.parts == 1) return;
      total<Totals<Compute<T>, false>>();
    } else {
      job_.open = nullptr;
    }
    job_.exact = true;
    add_parts<Terms>(width);
    if (job_.parts > 1) total<Totals<Compute<T>, true>>();
  }

  void cumsum() {
    choose_teams(1, kScanTermsOfThread);
    cut_into_parts(1, kScanPartBits, kThreadsOfScanParts);
    const bool packed = job_.packed;
    for (const bool exact : {false, true}) {
      job_.exact = exact;
      job_.packed = packed;
      if (job_.parts > 1) {
        add_parts<StoredTerms>(1);
        exact ? total<Starts<Compute<T>, true>>() : total<Starts<Compute<T>, false>>();
      }
      job_.packed = packed && plan_.along.strides[kOut][0] == 1;
      run(PrefixSums<T>{});
      if (job_.parts == 1) return;
    }
  }

 private:
  static constexpr int kWidth = kColumnPackBytes / sizeof(T);

  int width_of_thread() const {
    const bool fits = has_packs(plan_, plan_.across, kX, kWidth) &&
                      (!plan_.data[kSecond] || has_packs(plan_, plan_.across, kSecond, kWidth));
    return fits && plan_.is_across_memory() ? kWidth : 1;
  }

  // Small teams spend the least time merging. So a team is only as large as it takes to fill the
  // device and to coalesce the loads.
  void choose_teams(int width, int64_t terms_of_thread) {
    const bool across = plan_.is_across_memory();
    const int64_t teams = job_.lines / width, length = job_.length;
    int bits = ceil_log2(kThreadsOfDevice / teams);
    if (across) {
      const int neighbours = ceil_log2(std::min(teams, plan_.across.sizes[0]));
      const int beside = std::min(ceil_log2(kColumnBlockBytes / (width * sizeof(T))), neighbours);
      bits =
          std::min({std::max(bits, 5 - neighbours), kBlockBits - beside, ceil_log2(length / 16)});
    } else {
      bits = std::min({std::max({bits, ceil_log2(length / terms_of_thread), 3}), kBlockBits,
                       ceil_log2(length / least_terms_of_thread())});
    }
    job_.team = TeamShape::of(kBlockBits, bits, across);
    job_.blocks_for_part = ceil_div(teams, job_.team.teams());
    job_.part_length = length;
  }

  int least_terms_of_thread() const {
    const bool fills_device = job_.lines * job_.length > kThreadsOfDevice * 64;
    return plan_.op != LineOp::cumsum && fills_device ? kLeastPacksOfThread * kLengthOfPack<T> : 16;
  }

  void cut_into_parts(int width, int most_bits, int64_t threads_of_all_parts) {
    const int64_t teams = job_.lines / width, length = job_.length;
    int bits = job_.team.bits;
    if (teams << bits >= kThreadsOfDevice / 2 || length >> bits <= 256) return;
    if (!plan_.is_across_memory()) bits = std::min(bits, most_bits);
    // Long parts keep the scratch memory a small share. Columns may have short ones within 4 MiB.
    constexpr int64_t kBytesOfPart = sizeof(Estimate) + sizeof(LongSum<Compute<T>>);
    int64_t parts = length / std::max(2048, 64 << bits);
    if (plan_.is_across_memory())
      parts =
          std::max(parts, std::min(length >> bits >> 5, (4 << 20) / (job_.lines * kBytesOfPart)));
    parts = std::min(parts, threads_of_all_parts / (teams << bits));
    if (parts < 2) return;
    if (bits != int(job_.team.bits)) {
      job_.team = TeamShape::of(bits, bits, false);
      job_.blocks_for_part = teams;
    }
    job_.part_length = ceil_div(ceil_div(length, parts), 32 << bits) * (32 << bits);
    job_.parts = ceil_div(length, job_.part_length);
    const int64_t count = job_.lines * job_.parts;
    job_.estimates = plan_.scratch(count * kBytesOfPart + job_.lines);
    job_.exact_sums = job_.estimates + count * sizeof(Estimate);
    job_.open = job_.exact_sums + count * sizeof(LongSum<Compute<T>>);
  }

  template <template <class, int> class Terms>
  void add_parts(int width) const {
    if constexpr (!kMayUseDouble && sizeof(T) < 8) {
      if (!launch_.has_float64) return run(Sums<StoredTerms, T, 1, false>{});
    }
    width == 1 ? run(Sums<Terms, T, 1>{}) : run(Sums<Terms, T, kWidth>{});
  }

  template <class Kernel>
  void run(Kernel kernel) const {
    launch_(kernel, job_, job_.blocks_for_part * job_.parts, job_.team.threads,
            job_.team.exchange_bytes());
  }

  template <class Kernel>
  void total() const {
    SumJob job = job_;
    const int bits = std::min(Launch::kMostBlockBits, ceil_log2(job.parts / 2));
    job.team = TeamShape::of(std::max(kBlockBits, bits), bits, false);
    launch_(Kernel{}, job, ceil_div(job.lines, job.team.teams()), job.team.threads,
            job.team.exchange_bytes());
  }

  const LinePlan& plan_;
  const Launch& launch_;
  SumJob job_;
};

template <class Launch>
void schedule_sum(const LinePlan& plan, const Launch& launch) {
  visit_float(plan.dtype, [&](auto stored) {
    using T = decltype(stored);
    SumSchedule<T, Launch> schedule(plan, launch);
    if (plan.op == LineOp::sum) return schedule.template sum<StoredTerms>();
    if (plan.op == LineOp::cumsum) return schedule.cumsum();
    if constexpr (sizeof(T) < 8) schedule.template sum<WeightTerms>();
  });
}

}  // namespace exact::gpu
