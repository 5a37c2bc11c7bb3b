#include "adam.h"

#include <algorithm>
#include <stdexcept>

#include "../layout/overlap.h"

namespace exact {
namespace {

// A parameter's operands, and then its step count.
constexpr int kStep = kMaxAdamOperands, kTensorLists = kStep + 1;
constexpr const char* kNames[kTensorLists] = {"data",       "grad",           "exp_avg",
                                              "exp_avg_sq", "max_exp_avg_sq", "step"};

struct Parameter {
  const AdamOptions* options;
  const Tensor* tensors[kTensorLists];  // null where there is none
  View views[kTensorLists];
};

// The arguments, in the schema's order.
class Arguments {
 public:
  explicit Arguments(StableIValue* stack) {
    for (auto& list : tensors_) list = unbox_list<Tensor>(*stack++);
    groups_ = unbox_list<int64_t>(*stack++);
    std::vector<double> numbers[5];
    std::vector<bool> flags[3];
    for (auto& list : numbers) list = unbox_list<double>(*stack++);
    for (auto& list : flags) list = unbox_list<bool>(*stack++);
    check_only = torch::stable::detail::to<bool>(*stack);

    for (const auto& list : numbers) check_length(list.size() == flags[0].size());
    for (const auto& list : flags) check_length(list.size() == flags[0].size());
    for (size_t g = 0; g < flags[0].size(); ++g) {
      options_.push_back({numbers[0][g], numbers[1][g], numbers[2][g], numbers[3][g], numbers[4][g],
                          flags[0][g], flags[1][g], flags[2][g]});
    }
  }

  std::vector<Parameter> parameters() const {
    std::vector<Parameter> parameters(groups_.size());
    size_t used[kTensorLists] = {};
    for (size_t i = 0; i < parameters.size(); ++i) {
      check_length(uint64_t(groups_[i]) < options_.size());
      parameters[i].options = &options_[groups_[i]];
      for (int k = 0; k < kTensorLists; ++k) {
        if (k == kMaxExpAvgSq && !parameters[i].options->amsgrad) continue;
        check_length(used[k] < tensors_[k].size());
        parameters[i].tensors[k] = &tensors_[k][used[k]++];
      }
    }
    for (int k = 0; k < kTensorLists; ++k) check_length(used[k] == tensors_[k].size());
    return parameters;
  }

  bool check_only;

 private:
  static void check_length(bool fits) {
    if (!fits) throw std::runtime_error("the lengths of _adam_step's lists do not agree");
  }

  std::vector<Tensor> tensors_[kTensorLists];
  std::vector<int64_t> groups_;
  std::vector<AdamOptions> options_;
};

std::string describe(const View& view) {
  return std::string(name_of(view.dtype)) + " " + exact::describe(view.rank, view.sizes);
}

std::string describe(const Parameter& parameter, int k) {
  return std::string("the ") + kNames[k] + " of a " + describe(parameter.views[kParam]) +
         " parameter";
}

[[noreturn]] void refuse(const Parameter& parameter, int k, const std::string& cause) {
  throw std::runtime_error(describe(parameter, k) + " " + cause);
}

// Counts in the tensor's own type, as torch does: a float32 count stops at 2^24.
double next_step(const View& step) {
  if (step.dtype == DType::float32) return read_as<float>(step.data, step.dtype) + 1;
  return read_as<double>(step.data, step.dtype) + 1;
}

void count_step(const View& step) {
  if (step.dtype == DType::float32) {
    *reinterpret_cast<float*>(step.data) = next_step(step);
  } else {
    *reinterpret_cast<double*>(step.data) = next_step(step);
  }
}

void check(const Parameter& parameter, Device device) {
  const View &param = parameter.views[kParam], &step = parameter.views[kStep];
  if (!is_float(param.dtype)) refuse(parameter, kParam, "is not floating-point");
  for (int k = 0; k < adam_operands(parameter.options->amsgrad); ++k) {
    const View& view = parameter.views[k];
    if (const Device own = parameter.tensors[k]->device(); own != device)
      refuse(parameter, k, "is on " + own.name() + ", not on " + device.name());
    if (view.dtype != param.dtype ||
        !std::equal(view.sizes, view.sizes + view.rank, param.sizes, param.sizes + param.rank))
      refuse(parameter, k, "is " + describe(view) + "; the dtype and shape must be the same");
  }
  if (!step.on_host || step.extent() != 1 || step.dtype < DType::float32)
    refuse(parameter, kStep, "must be one float32 or float64 element on the CPU");
  if (!(next_step(step) >= 1)) refuse(parameter, kStep, "is negative or NaN");
}

// All parameters are updated at once, so only gradients may share memory, and only with each other.
void check_overlap(const std::vector<Parameter>& parameters) {
  struct Span {
    const char *begin, *end;
    const Parameter* parameter;
    int k;

    const View& view() const { return parameter->views[k]; }
  };
  std::vector<Span> spans;
  spans.reserve(parameters.size() * kTensorLists);
  for (const Parameter& parameter : parameters) {
    for (int k = 0; k < kTensorLists; ++k) {
      const View& view = parameter.views[k];
      if (view.data == nullptr) continue;
      if (k != kGrad && overlaps_itself(view))
        refuse(parameter, k, "overlaps itself in memory; is it an expanded tensor?");
      spans.push_back({view.data, view.data + view.extent() * size_of(view.dtype), &parameter, k});
    }
  }
  std::sort(spans.begin(), spans.end(),
            [](const Span& a, const Span& b) { return std::less<>()(a.begin, b.begin); });
  for (auto a = spans.begin(); a != spans.end(); ++a) {
    for (auto b = a + 1; b != spans.end() && std::less<>()(b->begin, a->end); ++b) {
      if ((a->k == kGrad && b->k == kGrad) || a->view().on_host != b->view().on_host) continue;
      if (a->begin == b->begin || overlaps_partly(a->view(), b->view()))
        refuse(*a->parameter, a->k, "shares memory with " + describe(*b->parameter, b->k));
    }
  }
}

}  // namespace

void call_adam(StableIValue* stack, RunAdam* run) {
  const Arguments arguments(stack);
  std::vector<Parameter> parameters = arguments.parameters();
  if (parameters.empty()) return;
  for (Parameter& parameter : parameters) {
    for (int k = 0; k < kTensorLists; ++k) {
      if (k != kGrad && parameter.tensors[k]) parameter.views[k] = parameter.tensors[k]->write();
    }
  }
  // Last, because a write may move the storage that a gradient shares with another tensor.
  for (Parameter& parameter : parameters) parameter.views[kGrad] = parameter.tensors[kGrad]->read();

  const Device device = parameters[0].tensors[kParam]->device();
  for (const Parameter& parameter : parameters) check(parameter, device);
  check_overlap(parameters);

  std::vector<AdamUpdate> updates;
  updates.reserve(parameters.size());
  for (const auto& [options, tensors, views] : parameters) {
    if (views[kParam].extent() != 0)
      updates.push_back(make_adam_update(views, *options, next_step(views[kStep])));
  }
  run(updates, device, arguments.check_only);
  if (arguments.check_only) return;
  for (const Parameter& parameter : parameters) count_step(parameter.views[kStep]);
}

}  // namespace exact
