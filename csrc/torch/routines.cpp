#include "routines.h"

#include <sstream>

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
                                 : DType::int32);
}

// Notes the dtype and the sizes that it is the first to name.
bool fits(routines::Call& call, const std::string& word, const View& view) {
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

}  // namespace

void call_routine(StableIValue* stack, RunRoutine* of_functions, RunRoutine* of_arrays) {
  const auto name = torch::stable::detail::to<std::string>(stack[0]);
  const size_t dot = name.find('.');
  routines::Call call{name.substr(0, dot), name.substr(dot + 1), {}, {}, {}, DType::boolean, {}};
  const std::vector<Tensor> operands = unbox_list<Tensor>(stack[1]),
                            results = unbox_list<Tensor>(stack[2]);
  call.options = unbox_list<int64_t>(stack[3]);
  naming_errors(call.variant.c_str(), [&] {
    const auto* listed = std::find_if(std::begin(routines::kListed), std::end(routines::kListed),
                                      [&](const auto& own) { return call.name == own.name; });
    require(listed != std::end(routines::kListed), "there is no such routine");
    const std::string cause = std::string("the arguments do not fit ") + listed->signature;
    require(call.options.size() == listed->options && !results.empty(), cause.c_str());
    const Device device = results[0].device();
    std::fill_n(call.sizes, std::size(call.sizes), -1);
    std::istringstream words(listed->signature);
    std::string word;
    for (const std::vector<Tensor>* side : {&operands, &results}) {
      for (const Tensor& tensor : *side) {
        require_device(tensor, device);
        const View& view =
            call.tensors.emplace_back(side == &results ? tensor.write() : tensor.read());
        require(words >> word && word != ">" && fits(call, word, view), cause.c_str());
      }
      require(!(words >> word) || word == ">", cause.c_str());
    }
    if (std::none_of(call.tensors.begin() + operands.size(), call.tensors.end(),
                     [](const View& view) { return view.data; }))
      return;
    std::vector<Tensor> held;
    call.scratch = [&](int64_t bytes) {
      return held.emplace_back(Tensor::dense({1, {bytes}}, DType::uint8, device)).write().data;
    };
    (listed->group == routines::kFunctions ? of_functions : of_arrays)(call, device);
  });
}

}  // namespace exact
