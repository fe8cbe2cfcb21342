#include "kernels/trees/forest.h"

#include <algorithm>

#include "kernels/gemm/distances.h"
#include "kernels/support.h"

namespace ortolan::testing {
namespace {

constexpr int64_t kFeatures = 3, kMostVotes = 3;

// On a grid, so that features often equal thresholds, and yet finer than one byte can count.
float GridValue(Random& random) {
  if (random.OneIn(30)) return random.Pick({-kInfinity, -0.0F, kInfinity});
  return static_cast<float>(random.Between(-400, 400)) / 8;
}

// Trees in arrays that can be copied, with the votes of each leaf.
struct PlainTrees {
  // More than any forest here has, so that splits can be numbered while leaves are still added.
  static constexpr uint32_t kLeaves = 1 << 15;

  // The leaves take turns to vote, so that no leaf's votes are together.
  Trees Converted() const {
    Trees trees = {.leaves = kLeaves, .roots = roots, .targets = targets};
    trees.splits.Append(splits);
    for (size_t turn = 0; turn < kMostVotes; ++turn) {
      for (const std::vector<Vote>& own : votes) {
        if (turn < own.size()) trees.votes.Append(own[turn]);
      }
    }
    return trees;
  }

  int64_t targets;
  std::vector<Split> splits;
  std::vector<std::vector<Vote>> votes;
  std::vector<uint32_t> roots;
};

// Now and then a split takes one of the tree's `nodes` that is already some other's child.
uint32_t Grow(PlainTrees& trees, Random& random, int64_t depth, std::vector<uint32_t>& nodes, bool one_target) {
  if (!nodes.empty() && random.OneIn(12)) return nodes[random.Between(0, std::ssize(nodes) - 1)];
  if (depth == 0 || random.OneIn(10)) {
    const auto leaf = static_cast<uint32_t>(trees.votes.size());
    REQUIRE(leaf < PlainTrees::kLeaves);
    std::vector<Vote>& votes = trees.votes.emplace_back();
    for (int64_t left = one_target ? 1 : random.Between(0, kMostVotes); left > 0; --left) {
      const int64_t target =
          one_target ? std::ssize(trees.roots) % trees.targets : random.Between(0, trees.targets - 1);
      votes.push_back({leaf, static_cast<uint32_t>(target), random.Floats(1)[0]});
    }
    return nodes.emplace_back(leaf);
  }
  const uint32_t below = Grow(trees, random, depth - 1, nodes, one_target);
  const uint32_t above = Grow(trees, random, depth - 1, nodes, one_target);
  const double threshold = GridValue(random) + random.Pick({0.0, 0.0, 1e-12, -1e-12});
  trees.splits.push_back({threshold, static_cast<uint32_t>(random.Between(0, kFeatures - 1)), below, above,
                          random.OneIn(2), random.OneIn(2)});
  return nodes.emplace_back(PlainTrees::kLeaves + trees.splits.size() - 1);
}

template <class Real>
std::vector<Real> PlainSums(const PlainTrees& trees, const std::vector<Real>& x) {
  std::vector<Real> sums(x.size() / kFeatures * trees.targets);
  for (size_t row = 0; row < x.size() / kFeatures; ++row) {
    for (uint32_t node : trees.roots) {
      while (node >= PlainTrees::kLeaves) {
        const Split& split = trees.splits[node - PlainTrees::kLeaves];
        const double value = x[row * kFeatures + split.feature];
        const bool above = std::isnan(value) ? split.missing_above
                                             : value > split.threshold || (split.inclusive && value == split.threshold);
        node = above ? split.above : split.below;
      }
      for (const Vote& vote : trees.votes[node])
        sums[row * trees.targets + vote.target] += static_cast<Real>(vote.weight);
    }
  }
  return sums;
}

template <class Real>
void CheckForest(const PlainTrees& trees, const std::vector<Real>& x) {
  const std::vector<Real> expected = PlainSums(trees, x);
  for (const Isa isa : SupportedIsas()) {
    std::vector<Real> y(expected.size());
    Sections sections;
    const ForestLayout layout = PlanForest(trees.Converted(), isa, sections);
    const Scratch<std::byte> packed(Context(), layout.bytes());
    std::move(sections).MoveTo(packed.data());
    Forest({layout, packed.data()}).Evaluate(Context(), x.data(), std::ssize(x) / kFeatures, kFeatures, y.data());
    CHECK_MESSAGE((y == expected), std::string(Name(isa)));
  }
}

TEST_CASE("a forest gives the very sums of a plain walk") {
  for (int seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    PlainTrees trees = {.targets = random.Between(1, 3)};
    const bool one_target = !random.OneIn(3);
    const int64_t depth = random.Pick({1, 3, 5, 6, 8, 10});
    for (int64_t left = random.Between(1, 50); left > 0; --left) {
      std::vector<uint32_t> nodes;
      trees.roots.push_back(Grow(trees, random, random.Between(depth / 2, depth), nodes, one_target));
    }
    std::vector<float> x(kFeatures * random.Pick({1, 7, 20, 33, 100, 530}));
    for (float& value : x) value = random.OneIn(10) ? NAN : GridValue(random);
    CheckForest(trees, x);
    CheckForest(trees, std::vector<double>(x.begin(), x.end()));
  }
}

TEST_CASE("squared distances, at every edge of a tile") {
  Random random(1);
  for (const Isa isa : SupportedIsas()) {
    for (const int64_t columns : {1, 8, 31, 32, 45}) {
      const int64_t rows = random.Between(1, 9), depth = random.Between(0, 6);
      const int64_t stride = RoundUp(columns, DistanceKernels::kColumnMultiple);
      const std::vector<float> a = random.Floats(rows * depth), b = random.Floats(depth * stride);
      const std::vector<double> wide_a(a.begin(), a.end()), wide_b(b.begin(), b.end());
      std::vector<float> y(rows * columns);
      std::vector<double> wide_y(rows * columns);
      Kernels<DistanceKernels>(isa).of_floats({a.data(), b.data(), y.data(), rows, depth, columns});
      Kernels<DistanceKernels>(isa).of_doubles({wide_a.data(), wide_b.data(), wide_y.data(), rows, depth, columns});
      for (int64_t i = 0; i < rows * columns; ++i) {
        double sum = 0;
        for (int64_t k = 0; k < depth; ++k)
          sum += std::pow(wide_a[i / columns * depth + k] - b[k * stride + i % columns], 2);
        REQUIRE(IsClose(y[i], sum, {1e-6, 1e-6}));
        REQUIRE(std::abs(wide_y[i] - sum) < 1e-12);
      }
    }
  }
}

}  // namespace
}  // namespace ortolan::testing
