#include "binned_sums.h"

#include "checks.h"

namespace exact {
namespace {

bool is_short_float(DType dtype) { return is_float(dtype) && dtype != DType::float64; }

BinnedPlan::Matrix matrix_of(const View& view, int64_t length) {
  require(view.rank == 2 && view.sizes[1] == length, "all rows must have one length");
  require(length == 0 || ((length == 1 || view.strides[1] == 1) &&
                          (view.sizes[0] <= 1 || view.strides[0] == length)),
          "the matrices must be contiguous");
  return {view.data, view.sizes[0]};
}

}  // namespace

void call_binned_sums(StableIValue* stack, RunBinnedSums* run) {
  const std::vector<Tensor> parts = unbox_list<Tensor>(stack[0]);
  const auto count = torch::stable::detail::to<int64_t>(stack[1]);
  const Tensor out(stack[2]);
  naming_errors("distributed.accumulate", [&] {
    require(count >= 0 && count <= kMostBinnedTerms, "a sum has too many terms");
    const View result = out.write();
    require(result.rank == 2, "the result must be a matrix");
    BinnedPlan plan{};
    plan.out = result.data, plan.length = result.sizes[1], plan.result = result.dtype;
    plan.width = BinWidth::for_terms(count), plan.dtype = DType::float32;
    const int64_t rows = matrix_of(result, plan.length).rows;
    require(result.dtype == DType::int32 ? rows == BinnedSum::kWords
                                         : rows == 1 && is_short_float(result.dtype),
            "the result must be one row of sums or of floats");
    for (const Tensor& part : parts) {
      require_device(part, out.device());
      const View view = part.read();
      const BinnedPlan::Matrix matrix = matrix_of(view, plan.length);
      const bool is_sums = view.dtype == DType::int32;
      require(is_sums ? matrix.rows % BinnedSum::kWords == 0 : is_short_float(view.dtype),
              "a part must be rows of sums, or of float16, bfloat16 or float32 terms");
      require((is_sums ? plan.sums : plan.terms).rows == 0, "there is one part of each kind");
      if (is_sums) {
        plan.sums = {matrix.data, matrix.rows / BinnedSum::kWords};
      } else {
        plan.terms = matrix, plan.dtype = view.dtype;
      }
    }
    if (plan.length > 0) run(plan, out.device());
  });
}

}  // namespace exact
