// Turns the results' residues back into integers, and rounds those.
#pragma once

#include "narrow_results.cuh"

namespace exact::cuda {

struct FromResidues {
  static constexpr int kSide = ResultTile::kSide, kMostThreads = ResultTile::kThreads,
                       kLeastBlocks = 5;
  static constexpr uint32_t kSharedBytes = gpu::repair_bytes(kMostThreads, kSide* kSide);
  // With more open results than this, a tile is quicker to redo in float64.
  static constexpr int kMostRepairs = 32;

  struct Job {
    gpu::ProductJob product;
    ResidueJob residues;
    const RoundedLine* lines[2];
    uint8_t* flags;  // of the tiles to redo
    bool may_be_narrow;
    int32_t least;  // of the moduli, which `wide` starts with
    NarrowResults<7> seven;
    NarrowResults<8> eight;
    WideResults wide[ModuliChoices::kMost];
  };

  static __device__ __forceinline__ void run(const Job& job, Block block) {
    const gpu::ProductJob& product = job.product;
    const uint32_t row = block.index() / product.across,
                   across = block.index() - row * product.across;
    const uint32_t index = row / product.down, down = row - index * product.down;
    const Planes* planes = job.residues.factors;
    const ResultTile tile{
        product,
        job.residues,
        {job.lines[0] + index * planes[0].lines(), job.lines[1] + index * planes[1].lines()},
        index,
        down * kSide,
        across * kSide,
        index * product.down * product.across + product.block_at(down, across)};
    const int count = *job.residues.count;
    if (count == 0) return void(job.flags[tile.number] = true);
    // The tile's residues are adjacent.
    if (block.thread() == 0)
      gpu::prefetch_packs(job.residues.result(index, 0, tile.top, tile.left),
                          count * kSide * kSide);
    const bool is_narrow = job.may_be_narrow && count <= kMostNarrowModuli;
    const uint32_t open = !is_narrow   ? job.wide[count - job.least].store(tile, count)
                          : count == 7 ? job.seven.store(tile)
                                       : job.eight.store(tile);
    const gpu::OpenResults<Block> results(block, open);
    const bool is_redone = results.count() > kMostRepairs;
    if (block.thread() == 0) job.flags[tile.number] = is_redone;
    if (!is_redone)
      results.repair(product, tile.number,
                     [](int bit) EXACT_LAMBDA { return ResultTile::position(bit); });
  }
};

}  // namespace exact::cuda
