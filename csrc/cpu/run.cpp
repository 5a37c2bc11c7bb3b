#include "run.h"

#include <atomic>
#include <stdexcept>

#include "tiling.h"

namespace exact::cpu {
namespace {

struct alignas(64) Buffer {
  char bytes[kBufferElements * sizeof(double)];
};

bool is_dense(const Patch& patch) {
  return patch.column_stride == 1 && (patch.rows == 1 || patch.row_stride == patch.columns);
}

// One thread's work on tiles: hands the kernel each operand in place if it can, else in a buffer.
class TileRunner {
 public:
  TileRunner(const Plan& plan, const Kernel& kernel, const Staging& staging, bool streaming)
      : plan_(plan), kernel_(kernel), staging_(staging), streaming_(streaming) {}

  void run(const Tile& tile) {
    const Patch& out = tile.patches[0];
    const int size = size_of(plan_.out().dtype);
    const bool aligned = (uintptr_t(out.data) | out.row_stride * size) % kCacheLine == 0;
    if (!streaming_ || aligned || out.columns * size < kMinPeeledRowBytes) return run_rows(tile);
    for (int64_t r = 0; r < out.rows; ++r) {
      const int64_t head = -uintptr_t(out.data + r * out.row_stride * size) % kCacheLine / size;
      if (head != 0) run_rows(part(tile, r, 1, 0, head));
      run_rows(part(tile, r, 1, head, out.columns - head));
    }
  }

 private:
  Tile part(Tile tile, int64_t row, int64_t rows, int64_t column, int64_t columns) const {
    for (int k = 0; k <= plan_.arity; ++k) {
      Patch& patch = tile.patches[k];
      patch.data += (row * patch.row_stride + column * patch.column_stride) *
                    size_of(plan_.operands[k].dtype);
      patch.rows = rows, patch.columns = columns;
    }
    return tile;
  }

  void run_rows(const Tile& tile) {
    const int64_t columns = tile.patches[0].columns, rows = tile.patches[0].rows;
    const int64_t whole = Tiling::is_packed(columns) ? 0 : columns / kChunk * kChunk;
    if (whole == 0 || whole == columns) return run_block(tile, /*packed=*/whole == 0);
    run_block(part(tile, 0, rows, 0, whole), /*packed=*/false);
    run_block(part(tile, 0, rows, whole, columns - whole), /*packed=*/true);
  }

  // A packed block has the tile's rows end to end as one row, padded to whole chunks.
  void run_block(const Tile& tile, bool packed) {
    const Patch& out = tile.patches[0];
    Block block;
    block.columns = packed ? (out.columns * out.rows + kChunk - 1) / kChunk * kChunk : out.columns;
    block.rows = packed ? 1 : out.rows;
    for (int k = 0; k < plan_.arity; ++k)
      block.inputs[k] = source(k, tile.patches[1 + k], block, packed);

    const int result_size = size_of(plan_.result);
    const bool direct = plan_.out().dtype == plan_.result && fits_in_place(out, packed);
    block.out = direct ? out.data : results_.bytes;
    block.out_row_bytes = (direct ? out.row_stride : out.columns) * result_size;
    block.streaming = direct && streaming_;
    block.settings = plan_.settings;
    kernel_.run(block);
    if (!direct) staging_.scatter(results_.bytes, out);
  }

  static bool fits_in_place(const Patch& patch, bool packed) {
    if (!packed) return patch.column_stride == 1;
    return is_dense(patch) && patch.columns * patch.rows % kChunk == 0;
  }

  Source source(int k, Patch patch, const Block& block, bool packed) {
    const DType dtype = plan_.input(k).dtype;
    if (dtype == kernel_.operand[k] && fits_in_place(patch, packed)) {
      return {Source::stored, patch.data, patch.row_stride * size_of(dtype)};
    }
    if (patch.row_stride == 0 && (!packed || patch.column_stride == 0)) patch.rows = 1;
    const bool scalar = patch.column_stride == 0 && (!packed || patch.rows == 1);
    if (scalar) patch.columns = 1;

    char* buffer = operands_[k].bytes;
    const int compute_size = size_of(kernel_.compute[k]);
    staging_.gather[k](patch, buffer);
    if (packed && !scalar) {
      const int64_t count = patch.columns * patch.rows;
      memset(buffer + count * compute_size, 0, (block.columns - count) * compute_size);
    }
    return {scalar ? Source::scalar : Source::widened, buffer,
            patch.rows == 1 ? 0 : patch.columns * compute_size};
  }

  const Plan& plan_;
  const Kernel& kernel_;
  const Staging& staging_;
  const bool streaming_;
  Buffer operands_[kMaxInputs], results_;
};

bool needs_staging(const Plan& plan, const Kernel& kernel) {
  for (int k = 0; k < plan.arity; ++k) {
    const Operand& input = plan.input(k);
    if (input.strides[0] > (input.dtype == kernel.operand[k] ? 1 : 0)) return true;
  }
  return plan.out().strides[0] != 1 || plan.out().dtype != plan.result;
}

// Lines that were just read, or zeroed by a page fault, are in cache anyway.
bool should_stream(const Plan& plan, bool out_is_new) {
  for (int k = 0; k < plan.arity; ++k) {
    if (plan.input(k).data == plan.out().data) return false;
  }
  return !out_is_new && plan.shape.count() * size_of(plan.result) >= kStreamingBytes;
}

// Whether the second input, cast to the result's type, holds a zero.
bool divisor_has_zero(const Plan& plan, const Kernel& kernel, const Staging& staging,
                      ParallelFor parallel_for) {
  // A plan of the divisor alone, which visits each of its elements once.
  const Operand& divisor = plan.input(1);
  Shape own = plan.shape;
  for (int d = 0; d < own.rank; ++d) own.sizes[d] = divisor.strides[d] == 0 ? 1 : own.sizes[d];
  const View view{divisor.data, divisor.dtype, own.rank, own.sizes, divisor.strides, true};
  const Plan scan = make_plan(plan.kernel, plan.result, view, {});

  std::atomic<bool> found{false};
  const Tiling tiling(scan, /*staged=*/true);
  in_parallel(parallel_for, tiling.count(), tiling.grain(), [&](int64_t begin, int64_t end) {
    Buffer buffer;
    tiling.walk(begin, end, [&](const Tile& tile) {
      const Patch& patch = tile.patches[0];
      const bool in_place = divisor.dtype == kernel.compute[1] && is_dense(patch);
      if (!in_place) staging.gather[1](patch, buffer.bytes);
      if (staging.has_zero(in_place ? patch.data : buffer.bytes, patch.columns * patch.rows))
        found = true;
    });
  });
  return found;
}

}  // namespace

void run(const Plan& plan, bool out_is_new, ParallelFor parallel_for) {
  const int isa = instruction_set();
  const Kernel kernel = kernel_tables[isa][plan](plan);
  const Staging staging = find_staging(isa, plan, kernel);
  if (kernel.divides_integers && divisor_has_zero(plan, kernel, staging, parallel_for))
    throw std::runtime_error("ZeroDivisionError: integer division by zero");
  const Tiling tiling(plan, needs_staging(plan, kernel));
  const bool streaming = should_stream(plan, out_is_new);
  in_parallel(parallel_for, tiling.count(), tiling.grain(), [&](int64_t begin, int64_t end) {
    TileRunner runner(plan, kernel, staging, streaming);
    tiling.walk(begin, end, [&](const Tile& tile) { runner.run(tile); });
    if (streaming) staging.finish_streaming();
  });
}

}  // namespace exact::cpu
