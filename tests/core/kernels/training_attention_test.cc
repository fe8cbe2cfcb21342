#include "kernels/training/training_attention.h"

#include <algorithm>
#include <bit>

#include "kernels/epilogue_support.h"

namespace ortolan::testing {
namespace {

std::array<uint32_t, 2> Threefry(uint64_t key, uint32_t a, uint32_t b) {
  constexpr int kRotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  const auto low = static_cast<uint32_t>(key), high = static_cast<uint32_t>(key >> 32);
  const uint32_t keys[] = {low, high, low ^ high ^ 0x1BD11BDA};
  a += low;
  b += high;
  for (uint32_t round = 1; round <= 13; ++round) {
    a += b;
    b = std::rotl(b, kRotations[(round - 1) % 8]) ^ a;
    if (round % 4 != 0) continue;
    a += keys[round / 4 % 3];
    b += keys[(round / 4 + 1) % 3] + round / 4;
  }
  return {a, b};
}

bool IsKept(const DropoutDraw& dropout, int64_t row, int64_t column) {
  return Threefry(dropout.seed, column / 32 * 16 + column % 16, row)[column / 16 % 2] >= dropout.ratio * 0x1p32;
}

TEST_CASE("Dropout draws from Threefry, alike on every instruction set") {
  CHECK(Threefry(0, 0, 0) == std::array<uint32_t, 2>{0x9D1C5EC6, 0x8BD50731});  // Its authors' known answer.
  for (const float ratio : {0.0F, 0.3F, 1.0F}) {
    const DropoutDraw dropout = {0xFEDCBA9876543210, ratio};
    std::vector<float> expected(7 * DropoutDraw::kBlock);
    for (int64_t i = 0; i < std::ssize(expected); ++i) expected[i] = IsKept(dropout, 9, i) ? 2 : 0;
    ForEachIsa([&](Isa isa) {
      std::vector<float> factors(expected.size());
      Kernels<DropoutKernels>(isa).draw(dropout, 9, std::ssize(factors) - 5, 2, factors.data());
      CHECK(factors == expected);
    });
  }
}

// Where each result starts in one array.
struct Places {
  explicit Places(const AttentionProblem& problem)
      : heads(problem.batch * problem.heads),
        query(heads * problem.queries * problem.value_size),
        key(query + heads * problem.queries * problem.head_size),
        value(key + heads * problem.keys * problem.head_size),
        scores(value + heads * problem.keys * problem.value_size),
        end(scores + heads * problem.queries * problem.keys) {}

  int64_t heads, query, key, value, scores, end;
};

std::vector<double> Reference(const AttentionProblem& problem, const DropoutDraw& dropout, const float* dy) {
  const Places at(problem);
  const int64_t keys = problem.keys, size = problem.head_size, value_size = problem.value_size;
  std::vector<double> all(at.end);
  for (int64_t row = 0; row < at.heads * problem.queries; ++row) {
    const int64_t head = row / problem.queries, query = row % problem.queries;
    const int64_t first_key = head / (problem.heads / problem.key_heads) * keys;
    const float *q = problem.query.data + row * size, *k = problem.key.data + first_key * size;
    const float* v = problem.value.data + first_key * value_size;
    std::vector<double> weights(keys), slopes(keys);
    double total = 0, mean_slope = 0;
    for (int64_t key = 0; key < (problem.keys_after == 0 ? std::min(keys, query + 1) : keys); ++key) {
      double score = problem.mask.data != nullptr ? problem.mask.data[query * keys + key] : 0;
      for (int64_t i = 0; i < size; ++i) score += double{problem.scale} * q[i] * k[key * size + i];
      total += weights[key] = std::exp(score);
    }
    for (int64_t key = 0; key < keys && total > 0; ++key) {
      const double factor = IsKept(dropout, row, key) ? 1 / (1.0 - dropout.ratio) : 0, weight = weights[key] /= total;
      for (int64_t i = 0; i < value_size; ++i) {
        all[row * value_size + i] += factor * weight * v[key * value_size + i];
        all[at.value + (head * keys + key) * value_size + i] += factor * weight * dy[row * value_size + i];
        slopes[key] += factor * dy[row * value_size + i] * v[key * value_size + i];
      }
      mean_slope += weight * slopes[key];
    }
    for (int64_t key = 0; key < keys; ++key) {
      const double score = all[at.scores + row * keys + key] = weights[key] * (slopes[key] - mean_slope);
      for (int64_t i = 0; i < size; ++i) {
        all[at.query + row * size + i] += problem.scale * score * k[key * size + i];
        all[at.key + (head * keys + key) * size + i] += problem.scale * score * q[i];
      }
    }
  }
  return all;
}

template <class T>
Heads<T> Dense(T* data, int64_t heads, int64_t rows, int64_t columns) {
  return {data, heads * rows * columns, rows * columns, columns};
}

TEST_CASE("Attention with dropout, and its gradients, take masks, causality and grouped heads") {
  Random random(1);
  for (int round = 0; round < 30; ++round) {
    const int64_t batch = random.Between(1, 2), key_heads = random.Between(1, 2),
                  heads = key_heads * random.Pick({1, 2});
    const int64_t queries = random.Pick({1, 7, 33, 70}), keys = random.Pick({1, 5, 32, 75, 131});
    const int64_t size = random.Pick({1, 8, 19}), value_size = random.Pick({3, 16, 70});
    INFO(Format("round {}: {} queries of {}, {} values of {}", round, queries, size, keys, value_size));
    const std::vector<float> q = random.Floats(batch * heads * queries * size);
    const std::vector<float> k = random.Floats(batch * key_heads * keys * size);
    const std::vector<float> v = random.Floats(batch * key_heads * keys * value_size);
    const std::vector<float> dy = random.Floats(batch * heads * queries * value_size);
    std::vector<float> mask = random.Floats(queries * keys);
    for (float& value : mask) value = random.OneIn(4) ? -INFINITY : value;
    std::fill_n(mask.end() - keys, keys, -INFINITY);
    AttentionProblem problem = {batch,
                                heads,
                                key_heads,
                                queries,
                                keys,
                                size,
                                value_size,
                                Dense(q.data(), heads, queries, size),
                                Dense(k.data(), key_heads, keys, size),
                                Dense(v.data(), key_heads, keys, value_size)};
    if (random.OneIn(2)) problem.mask = {mask.data(), 0, 0, keys};
    problem.scale = 0.7F;
    problem.keys_after = random.Pick({-1, 0});
    const DropoutDraw dropout = {random.Bits(), random.Pick({0.0F, 0.25F, 0.25F, 0.25F, 1.0F})};
    const Places at(problem);
    CheckEverywhere(Reference(problem, dropout, dy.data()), {2e-5, 1e-4}, [&](const Context& context, Isa isa) {
      std::vector<float> all(at.end, 7);
      problem.output = Dense(all.data(), heads, queries, value_size);
      AttendWithDropout(context, problem, dropout, isa);
      DifferentiateAttention(context, problem, dropout,
                             {Dense(dy.data(), heads, queries, value_size), Dense(&all[at.query], heads, queries, size),
                              Dense(&all[at.key], heads, keys, size), Dense(&all[at.value], heads, keys, value_size),
                              Dense(&all[at.scores], heads, queries, keys)},
                             isa);
      return all;
    });
  }
}

}  // namespace
}  // namespace ortolan::testing
