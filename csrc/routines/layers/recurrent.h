// Some steps of a recurrent layer, and their gradients. Each takes the roundings of the ops in
// rules/recurrent.py, and of torch's derivatives of those. Under autocast the gates have 16 bits,
// while the state may be float32.
#pragma once

#include "activations.h"

namespace exact::routines {

enum class Cell : int32_t { kLstm, kGru, kTanh, kRelu };

template <Name kName>
EXACT_RARE float function_in(DType dtype, float x) {
  visit_short_float(dtype, [&](auto stored) EXACT_LAMBDA {
    x = RoundedFunctions<false>().of<kName, decltype(stored)>(x);
  });
  return rounded_to(dtype, x);
}

// One step. A row of `gates` comes with the state's own product, and keeps what backward needs.
struct Step {
  Cell cell;
  int64_t hidden, width, kept;     // a row of the state, of the inputs and of `gates`
  AnyFloats gates, states, cells;  // the last two are followed by those after the step
  int64_t next;

  EXACT_INLINE float of_gate(float x) const { return rounded_to(gates.dtype, x); }
  EXACT_INLINE float of_state(float x) const { return rounded_to(states.dtype, x); }
};

struct StepForward : Step {
  static constexpr int kLeastBlocks = 2;

  AnyFloats inputs, narrowed;  // the latter takes the new state too, if it has data

  EXACT_INLINE void operator()(int64_t i) const {
    uint64_t row = i;
    const int64_t unit = take_digit(row, hidden);
    const auto input = [&](int k) EXACT_LAMBDA {
      return inputs.get<float>(row * width + k * hidden + unit);
    };
    const auto own = [&](int k)
                         EXACT_LAMBDA { return gates.get<float>(row * kept + k * hidden + unit); };
    const auto keep = [&](int k, float x)
                          EXACT_LAMBDA { gates.store(row * kept + k * hidden + unit, x); };
    const auto sigmoid = [&](float x) EXACT_LAMBDA {
      return function_in<Name::sigmoid>(gates.dtype, of_gate(x));
    };
    const auto tanh = [&](float x)
                          EXACT_LAMBDA { return function_in<Name::tanh>(gates.dtype, of_gate(x)); };
    float state;
    if (cell == Cell::kLstm) {
      const float sums[] = {input(0) + own(0), input(1) + own(1), input(2) + own(2),
                            input(3) + own(3)};
      const float before = cells.get<float>(i);
      const float in = sigmoid(sums[0]), forget = sigmoid(sums[1]), g = tanh(sums[2]),
                  out = sigmoid(sums[3]);
      const float memory = of_state(of_state(forget * before) + of_gate(in * g));
      keep(0, in), keep(1, forget), keep(2, g), keep(3, out), cells.store(next + i, memory);
      state = out * function_in<Name::tanh>(states.dtype, memory);
    } else if (cell == Cell::kGru) {
      const float reset = sigmoid(input(0) + own(0)), update = sigmoid(input(1) + own(1));
      const float fresh = tanh(input(2) + of_gate(reset * own(2)));
      keep(0, reset), keep(1, update), keep(3, fresh);
      state = fresh + of_state(update * of_state(states.get<float>(i) - fresh));
    } else {
      const float sum = input(0) + own(0);
      state = cell == Cell::kTanh ? tanh(sum) : of_gate(sum) <= 0 ? 0 : sum;
    }
    states.store(next + i, state);
    if (narrowed.data) narrowed.store(next + i, state);
  }
};

// The gradient of a state is `direct`, plus `through` the next step's product if there is one.
struct StepBackward : Step {
  static constexpr int kLeastBlocks = 2;

  AnyFloats slopes, of_inputs, of_own, direct, of_cells, through;

  EXACT_INLINE void operator()(int64_t i) const {
    float carried = direct.get<float>(i);
    if (through.data) carried = of_state(carried + through.get<float>(i));
    if (!slopes.data) return direct.store(i, carried);
    uint64_t row = i;
    const int64_t unit = take_digit(row, hidden);
    const auto gate = [&](int k)
                          EXACT_LAMBDA { return gates.get<float>(row * kept + k * hidden + unit); };
    const auto give = [&](int k, float x) EXACT_LAMBDA {
      of_inputs.store(row * width + k * hidden + unit, x);
      if (cell == Cell::kGru)
        of_own.store(row * width + k * hidden + unit, k == 2 ? of_gate(x) * gate(0) : x);
    };
    const float g = of_state(slopes.get<float>(i) + carried);
    float passed = 0;
    if (cell == Cell::kLstm) {
      const float in = gate(0), forget = gate(1), fresh = gate(2), out = gate(3);
      const float before = cells.get<float>(i), later = of_cells.get<float>(i);
      const float shown = function_in<Name::tanh>(states.dtype, cells.get<float>(next + i));
      const float of_memory = of_state(of_state(through_tanh(of_state(g * out), shown)) + later);
      give(0, through_sigmoid(of_gate(of_gate(of_memory) * fresh), in));
      give(1, through_sigmoid(of_gate(of_memory * before), forget));
      give(2, through_tanh(of_gate(of_gate(of_memory) * in), fresh));
      give(3, through_sigmoid(of_gate(g * shown), out));
      of_cells.store(i, of_memory * forget);
    } else if (cell == Cell::kGru) {
      const float reset = gate(0), update = gate(1), fresh = gate(3);
      passed = of_state(g * update);
      const float of_sum = of_gate(through_tanh(of_gate(of_gate(g) - of_gate(passed)), fresh));
      give(0, through_sigmoid(of_gate(of_sum * gate(2)), reset));
      give(1, through_sigmoid(of_gate(g * of_state(states.get<float>(i) - fresh)), update));
      give(2, of_sum);
    } else {
      const float result = states.get<float>(next + i);
      give(0, cell == Cell::kTanh ? through_tanh(g, result) : result <= 0 ? 0 : g);
    }
    direct.store(i, passed);
  }
};

inline Step first_step(const Call& call, const View& gates, const View& states, const View& cells) {
  const std::string names[] = {"lstm", "gru", "rnn_tanh", "rnn_relu"};
  const Cell cell = Cell(std::find(names, names + 4, call.variant) - names);
  const int64_t hidden = call['h'], count = cell == Cell::kLstm ? 4 : cell == Cell::kGru ? 3 : 1;
  for (const View& view : call.tensors)
    require(view.dtype != DType::float64, "float64 is not covered");
  require(cell <= Cell::kRelu && call['k'] == count * hidden && call['t'] == call['s'] + 1 &&
              call['g'] == (count > 1 ? 4 : 1) * hidden && (cell != Cell::kLstm || cells.data) &&
              call.tensors[1].dtype == gates.dtype,
          "the arguments do not fit the cell");
  return {cell, hidden, call['k'], call['g'], gates, states, cells, call['n'] * hidden};
}

inline Step nth_step(const Call& call, Step step, int64_t n) {
  step.gates = step.gates.from(n * call['n'] * step.kept);
  step.states = step.states.from(n * step.next), step.cells = step.cells.from(n * step.next);
  return step;
}

inline Matrix rows_of(AnyFloats values, int64_t line_stride, int64_t step_stride = 1) {
  return {values.data, values.dtype, values.element_bytes(), line_stride, step_stride};
}

// The results are the states, the same in the gates' dtype if that is another, the cells and the
// gates. All but the gates come with those before the first step.
template <class Backend>
void recur(const Call& call, Backend& backend) {
  const std::vector<View>& all = call.tensors;
  const Step first = first_step(call, all[6], all[3], all[5]);
  const AnyFloats read = all[all[4].data ? 4 : 3];
  require(read.dtype == first.gates.dtype, "the dtypes differ");
  const int64_t rows = call['n'];
  for (int64_t n = 0; n < call['s']; ++n) {
    const StepForward step{nth_step(call, first, n), AnyFloats(all[0]).from(n * rows * first.width),
                           all[4].data ? read.from(n * first.next) : AnyFloats()};
    FastPlan plan;
    plan.first = {rows_of(read.from(n * first.next), first.hidden),
                  rows_of(all[1], first.hidden),
                  all[2].data ? rows_of(all[2], 0) : Matrix{},
                  rows_of(step.gates, first.kept),
                  rows,
                  first.width,
                  first.hidden,
                  {}};
    call.multiply(plan, false), each(backend, step, first.next, 256);
  }
}

// The results are the gradients of the inputs, of a GRU's own product, and of the first state and
// cell. The last two come with those of the last ones.
template <class Backend>
void recur_backward(const Call& call, Backend& backend) {
  const std::vector<View>& all = call.tensors;
  const Step first = first_step(call, all[4], all[2], all[3]);
  const AnyFloats of_own = all[first.cell == Cell::kGru ? 6 : 5];
  require(of_own.data && of_own.dtype == first.gates.dtype && all[7].data &&
              (all[8].data || first.cell != Cell::kLstm),
          "the arguments do not fit the cell");
  const AnyFloats through(call.allocate<char>(4 * first.next), of_own.dtype);
  const int64_t rows = call['n'];
  StepBackward step{first, {}, {}, {}, all[7], all[8], {}};
  for (int64_t n = call['s'] - 1; n >= 0; --n, step.through = through) {
    static_cast<Step&>(step) = nth_step(call, first, n);
    step.slopes = AnyFloats(all[0]).from(n * first.next);
    step.of_inputs = AnyFloats(all[5]).from(n * rows * first.width),
    step.of_own = of_own.from(n * rows * first.width);
    FastPlan plan;
    plan.first = {rows_of(step.of_own, first.width),
                  rows_of(all[1], 1, first.hidden),
                  {},
                  rows_of(through, first.hidden),
                  rows,
                  first.hidden,
                  first.width,
                  {}};
    each(backend, step, first.next, 128), call.multiply(plan, false);
  }
  step.slopes = {};
  each(backend, step, first.next, 4);
}

}  // namespace exact::routines
