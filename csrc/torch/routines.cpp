#include "routines.h"

#include <string_view>

#include "../routines/list.h"
#include "checks.h"

namespace exact {
namespace {

bool has_dtype(routines::Call& call, char code, DType dtype) {
  if (code == 'f' && call.dtype == DType::boolean && dtype >= DType::float32) call.dtype = dtype;
  if (code == '?') return is_float(dtype);
  return dtype == (code == 'f'   ? call.dtype
                   : code == 'd' ? DType::float64
                   : code == 'l' ? DType::int64
                   : code == 'b' ? DType::boolean
                                 : DType::int32);
}

// Notes the dtype and the sizes that it is the first to name.
bool fits(routines::Call& call, std::string_view word, const View& view) {
  if (word.size() > 1 && word.back() == '?')
    return !view.data || fits(call, word.substr(0, word.size() - 1), view);
  if (word.size() == 1) return has_dtype(call, word[0], view.dtype);
  const bool is_strided = word.back() == '*' || word.back() == '+';
  if (!has_dtype(call, word[0], view.dtype) || view.rank != int(word.size()) - 2 - is_strided)
    return false;
  int64_t stride = 1;
  for (int d = view.rank - 1; d >= 0; stride *= view.sizes[d--]) {
    int64_t& size = call.sizes[word[2 + d] - 'a'];
    if (size < 0) size = view.sizes[d];
    const bool is_dense = !is_strided || (word.back() == '+' && d == view.rank - 1);
    if (size != view.sizes[d] || (is_dense && size > 1 && view.data && view.strides[d] != stride))
      return false;
  }
  return true;
}

const routines::Listed& find_listed(routines::Call& call) {
  for (size_t group = 0; group < std::size(routines::kListed); ++group) {
    for (const routines::Listed& listed : routines::kListed[group]) {
      if (call.name == listed.name) return call.group = routines::Group(group), listed;
    }
  }
  throw std::runtime_error("there is no such routine");
}

bool fits(routines::Call& call, std::string_view signature, size_t operands) {
  const auto next_word = [&] {
    const std::string_view word = signature.substr(0, signature.find(' '));
    signature.remove_prefix(std::min(word.size() + 1, signature.size()));
    return word;
  };
  std::fill_n(call.sizes, std::size(call.sizes), -1);
  for (size_t i = 0; i < call.tensors.size(); ++i) {
    if (i == operands && next_word() != ">") return false;
    const std::string_view word = next_word();
    if (word.empty() || word == ">" || !fits(call, word, call.tensors[i])) return false;
  }
  return signature.empty();
}

// A plan with one loop, as a call of that routine.
void multiply_float64(const routines::Call& caller, const ProductPlan& plan, RunRoutine* run,
                      Device device) {
  const Product& product = plan.first;
  const BatchLoop& loop = plan.batch[0];
  const int64_t strides[][3] = {{loop.a, product.a.line_stride, product.a.step_stride},
                                {loop.b, product.b.step_stride, product.b.line_stride},
                                {loop.bias, product.bias.line_stride, product.bias.step_stride},
                                {loop.out, product.out.line_stride, product.out.step_stride}};
  routines::Call call{};
  call.group = routines::kArrays, call.name = "float64_product", call.scratch = caller.scratch;
  for (const Matrix& own : {product.a, product.b, product.bias, product.out})
    call.tensors.push_back({own.data, own.dtype, 3, nullptr, strides[call.tensors.size()], false});
  for (const auto& [letter, size] : {std::pair('b', loop.size),
                                     {'m', product.rows},
                                     {'n', product.columns},
                                     {'k', product.terms}})
    call.sizes[letter - 'a'] = size;
  run(call, device);
}

}  // namespace

void call_routine(StableIValue* stack, RunRoutine* run, ProductKernels products) {
  const auto name = torch::stable::detail::to<std::string>(stack[0]);
  const size_t dot = name.find('.');
  routines::Call call{};
  call.name = name.substr(0, dot), call.variant = name.substr(dot + 1), call.dtype = DType::boolean;
  const std::vector<Tensor> operands = unbox_list<Tensor>(stack[1]),
                            results = unbox_list<Tensor>(stack[2]);
  call.options = unbox_list<int64_t>(stack[3]);
  naming_errors(call.variant.c_str(), [&] {
    const routines::Listed& listed = find_listed(call);
    require(!results.empty(), "there are no results");
    const Device device = results[0].device();
    call.tensors.reserve(operands.size() + results.size());
    for (const std::vector<Tensor>* side : {&operands, &results}) {
      for (const Tensor& tensor : *side) {
        if (call.tensors.emplace_back(side == &results ? tensor.write() : tensor.read()).data)
          require_device(tensor, device);
      }
    }
    if (call.options.size() != listed.options || !fits(call, listed.signature, operands.size()))
      throw std::runtime_error(std::string("the arguments do not fit ") + listed.signature);
    if (std::none_of(call.tensors.begin() + operands.size(), call.tensors.end(),
                     [](const View& view) { return view.data; }))
      return;
    call.scratch = [&](int64_t bytes) {
      const auto owner =
          std::make_shared<Tensor>(Tensor::dense({1, {bytes}}, DType::uint8, device));
      return std::shared_ptr<char>(owner, owner->write().data);
    };
    call.multiply = [&](FastPlan plan, bool is_fast) {
      plan.first.a.dtype == DType::float64 ? multiply_float64(call, plan, run, device)
                                           : multiply(std::move(plan), is_fast, device, products);
    };
    run(call, device);
  });
}

}  // namespace exact
