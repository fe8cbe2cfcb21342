#include "kernels/trees/forest.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "kernels/trees/path_planner.h"
#include "kernels/trees/top_planner.h"

namespace ortolan {
namespace {

using Aggregate = Trees::Aggregate;

constexpr int kInterleaved = Paths::kInterleaved;
constexpr int64_t kMostRows = ForestKernels::kColumnBytes, kRowMultiple = ForestKernels::kRowMultiple;
// A block's keys and scores should stay in the second-level cache while the trees stream past.
constexpr int64_t kMostWordsInBlock = 128 * 1024;
constexpr int64_t kStepsBetweenStops = 1 << 22;

// Chooses the rows of a block so that blocks are of equal size and each thread gets the same number of them.
int64_t BlockRows(int64_t rows, int64_t words_per_row, int threads) {
  const int64_t most =
      std::clamp(kMostWordsInBlock / words_per_row / kRowMultiple * kRowMultiple, kRowMultiple, kMostRows);
  const int64_t even = CeilDivide(rows, RoundUp(CeilDivide(rows, most), threads));
  return RoundUp(even, even > kRowMultiple / 2 ? kRowMultiple : kInterleaved);
}

}  // namespace

template <class Real>
struct Forest::Block {
  const Real* x;
  int64_t rows, row_size;
  OrderKey<Real>* keys;
  int8_t* bins;  // Null if the state machines are not used.
  Real* scores;  // A line for each target.
  int64_t stride;
};

ForestLayout PlanForest(Trees trees, Isa isa, Sections& sections) {
  GrowingArray<double> bases;
  bases.Append(trees.bases);
  ForestLayout layout = {
      .bases = sections.Add(std::move(bases)), .targets = trees.targets, .aggregate = trees.aggregate, .isa = isa};
  PathPlanner paths(std::move(trees));
  layout.tops = PlanTops(paths, isa, sections);
  layout.paths = std::move(paths).Finish(sections);
  layout.total_bytes = sections.bytes();
  return layout;
}

Forest::Forest(const Packed<ForestLayout>& packed)
    : paths_(packed.layout.paths, packed.data),
      tops_(packed.layout.tops, packed.data, packed.layout.isa),
      bases_(packed.layout.bases.In(packed.data)),
      targets_(packed.layout.targets),
      aggregate_(packed.layout.aggregate) {}

template <class Real>
void Forest::CountVotes(uint32_t leaf, Real* scores, int64_t stride) const {
  const std::span<const Vote> votes = paths_.VotesOf(leaf);
  if (aggregate_ == Aggregate::kSum || aggregate_ == Aggregate::kAverage) {
    for (const Vote& vote : votes) scores[vote.target * stride] += static_cast<Real>(vote.weight);
    return;
  }
  for (const Vote& vote : votes) {
    Real& score = scores[vote.target * stride];
    const auto weight = static_cast<Real>(vote.weight);
    if (!(aggregate_ == Aggregate::kMin ? score <= weight : score >= weight)) score = weight;
  }
}

template <class Real>
void Forest::CountByTree(const Context& context, const Block<Real>& block) const {
  const OrderKey<Real>* words = paths_.words<Real>();
  const int64_t group_size = paths_.GroupSize(), rows = block.rows;
  alignas(kAlignment) uint32_t starts[kMostRows];
  int64_t steps = 0;
  for (size_t index = 0; index < paths_.trees().size(); ++index) {
    const Paths::Tree& tree = paths_.trees()[index];
    if ((steps += (tree.depth + 1) * rows) > kStepsBetweenStops) {
      context.CheckStop();
      steps = 0;
    }
    Real* scores = block.scores + (paths_.holds_weights() ? tree.target * block.stride : 0);
    uint32_t depth = tree.depth;
    if (block.bins == nullptr) {
      std::fill_n(starts, RoundUp(rows, kInterleaved), tree.root);
    } else if (tops_[index].gives_weights != 0) {
      tops_.RunStateMachine(tops_[index], block.bins, rows, scores);
      continue;
    } else {
      tops_.RunStateMachine(tops_[index], block.bins, rows, starts);
      depth = tops_[index].depth_left;
    }
    const OrderKey<Real>* keys = block.keys;
    for (int64_t row = 0; row < rows; row += kInterleaved, keys += group_size) {
      size_t at[kInterleaved];
#pragma GCC unroll 8
      for (int i = 0; i < kInterleaved; ++i) at[i] = starts[row + i];
      Paths::Walk<1>(words, keys, depth, at);
      if (paths_.holds_weights()) {
#pragma GCC unroll 8
        for (int i = 0; i < kInterleaved; ++i) scores[row + i] += std::bit_cast<Real>(words[at[i]]);
      } else {
#pragma GCC unroll 8
        for (int i = 0; i < kInterleaved; ++i) starts[row + i] = words[at[i]];
      }
    }
    if (paths_.holds_weights()) continue;
    for (int64_t row = 0; row < rows; ++row) CountVotes(starts[row], scores + row, block.stride);
  }
}

template <class Real>
void Forest::CountByRow(const Context& context, const Block<Real>& block) const {
  const OrderKey<Real>* words = paths_.words<Real>();
  const std::span<const Paths::Tree> trees = paths_.trees();
  int64_t steps = 0;
  for (size_t first = 0; first < trees.size(); first += kInterleaved) {
    const size_t count = std::min<size_t>(kInterleaved, trees.size() - first);
    uint32_t depth = 0;
    for (size_t i = 0; i < count; ++i) depth = std::max(depth, trees[first + i].depth);
    if ((steps += (depth + 1) * int64_t{kInterleaved}) > kStepsBetweenStops) {
      context.CheckStop();
      steps = 0;
    }
    for (int64_t row = 0; row < block.rows; ++row) {
      size_t at[kInterleaved];
#pragma GCC unroll 8
      for (size_t i = 0; i < kInterleaved; ++i) at[i] = trees[first + std::min(i, count - 1)].root;
      Paths::Walk<0>(words, block.keys + row, depth, at);
      OrderKey<Real> results[kInterleaved];
#pragma GCC unroll 8
      for (size_t i = 0; i < kInterleaved; ++i) results[i] = words[at[i]];
      for (size_t i = 0; i < count; ++i) {
        if (paths_.holds_weights()) {
          block.scores[trees[first + i].target * block.stride + row] += std::bit_cast<Real>(results[i]);
        } else {
          CountVotes(results[i], block.scores + row, block.stride);
        }
      }
    }
  }
}

template <class Real>
void Forest::Finish(const Block<Real>& block, Real* y) const {
  const bool extreme = aggregate_ == Aggregate::kMin || aggregate_ == Aggregate::kMax;
  const auto divisor =
      static_cast<Real>(aggregate_ == Aggregate::kAverage ? std::max<size_t>(paths_.trees().size(), 1) : 1);
  for (int64_t target = 0; target < targets_; ++target) {
    const auto base = static_cast<Real>(target < std::ssize(bases_) ? bases_[target] : 0);
    for (int64_t row = 0; row < block.rows; ++row) {
      const Real score = block.scores[target * block.stride + row];
      y[row * targets_ + target] = (extreme && score != score ? 0 : score / divisor) + base;
    }
  }
}

template <class Real>
void Forest::Evaluate(const Context& context, const Real* x, int64_t rows, int64_t row_size, Real* y) const {
  if (rows == 0) return;
  const int64_t columns = paths_.GroupSize() / kInterleaved;
  const int64_t block_rows = BlockRows(rows, columns + targets_, context.threads());
  const int64_t blocks = CeilDivide(rows, block_rows);
  const int threads = blocks == 1 ? 1 : context.threads();
  const bool binned = std::is_same_v<Real, float> && tops_.AreFasterFor(block_rows);
  context.Note(binned ? "trees over binned rows" : "interleaved tree walks", 0);
  // An extra cache line keeps the scores of one row from falling into the same cache set.
  const int64_t stride = binned || block_rows >= kRowMultiple ? RoundUp(block_rows, kRowMultiple) + 16 : block_rows;
  const Scratch<OrderKey<Real>> keys(context, binned && tops_.AllGiveWeights() ? 0 : columns * block_rows, threads);
  const Scratch<int8_t> bins(context, binned ? tops_.BinBytes() : 0, threads);
  const Scratch<Real> scores(context, CheckedMultiply(targets_, stride), threads);

  // With kMin and kMax, NaN marks a score that has had no vote yet.
  const bool extreme = aggregate_ == Aggregate::kMin || aggregate_ == Aggregate::kMax;
  const Real initial = extreme ? std::numeric_limits<Real>::quiet_NaN() : 0;
  const double cycles = binned ? tops_.cycles_per_row() : static_cast<double>(paths_.steps() + columns);
  context.ParallelFor(
      blocks, (cycles + static_cast<double>(targets_)) * static_cast<double>(block_rows), [&](Chunk chunk) {
        for (int64_t first = chunk.begin * block_rows; first < chunk.end * block_rows; first += block_rows) {
          Block<Real> block = {x + first * row_size,
                               std::min(block_rows, rows - first),
                               row_size,
                               keys.data(chunk.thread),
                               nullptr,
                               scores.data(chunk.thread),
                               stride};
          std::fill_n(block.scores, targets_ * stride, initial);
          if constexpr (std::is_same_v<Real, float>) {
            if (binned) tops_.Bin(block.x, block.rows, row_size, block.bins = bins.data(chunk.thread));
          }
          if (!binned || !tops_.AllGiveWeights()) paths_.MakeKeys(block.x, block.rows, row_size, block.keys);
          if (!binned && block.rows < kInterleaved) {
            CountByRow(context, block);
          } else {
            CountByTree(context, block);
          }
          Finish(block, y + first * targets_);
        }
      });
}

template void Forest::Evaluate(const Context&, const float*, int64_t, int64_t, float*) const;
template void Forest::Evaluate(const Context&, const double*, int64_t, int64_t, double*) const;

}  // namespace ortolan
