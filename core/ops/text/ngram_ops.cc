#include <algorithm>
#include <unordered_map>
#include <vector>

#include "base/threads/pacer.h"
#include "ops/common/family.h"
#include "ops/ml/dictionary.h"
#include "ops/ml/list_reader.h"
#include "ops/ml/tables.h"

namespace ortolan {
namespace {

// Counts the n-grams of a pool in each row. They are kept as a trie over the places of their tokens in the pool, whose
// first nodes are those places themselves.
class TfIdfVectorizer {
 public:
  explicit TfIdfVectorizer(const Attributes& attributes)
      : mode_(attributes.Choice<Mode>("mode", "", {"TF", "IDF", "TFIDF"})),
        shortest_(attributes.Int("min_gram_length")),
        longest_(attributes.Int("max_gram_length")),
        most_skipped_(attributes.Int("max_skip_count")),
        pool_(FirstList(attributes, {"pool_strings", "pool_int64s"})),
        nodes_(pool_.size() + 1) {
    Require(shortest_ > 0 && shortest_ <= longest_, "cannot count n-grams of lengths {} to {}", shortest_, longest_);
    Require(most_skipped_ >= 0, "\"max_skip_count\" is {}, but cannot be negative", most_skipped_);
    Require(pool_.size() < INT32_MAX, "its pool is too large");
    size_t count = 0;
    for (ListReader<int64_t> columns(attributes, "ngram_indexes"); !columns.done(); ++count) {
      const int64_t column = columns.Next();
      Require(column >= 0 && column < kMaxElements, "\"ngram_indexes\" holds {}", column);
      width_ = std::max(width_, column + 1);
    }
    const size_t weighted = mode_ == Mode::kCounts ? 0 : ListReader<double>(attributes, "weights").SkipAll();
    Require(weighted == 0 || weighted == count, "has {} weights for {} n-grams", weighted, count);
    ListReader<int64_t> columns(attributes, "ngram_indexes");
    ListReader<double> weights(attributes, "weights");

    const Tensor tokens = pool_.Find(Context(), pool_.keys());
    std::vector<int64_t> starts = attributes.Ints("ngram_counts");
    starts.push_back(pool_.size());
    for (int64_t length = 1; length < std::ssize(starts); ++length) {
      const int64_t begin = starts[length - 1], end = starts[length];
      Require(begin >= 0 && begin <= end && end <= pool_.size() && (end - begin) % length == 0,
              "\"ngram_counts\" does not mark off whole {}-grams in a pool of {}", length, pool_.size());
      for (int64_t first = begin; first < end; first += length) {
        const bool is_counted = length >= shortest_ && length <= longest_;
        Require(!is_counted || !columns.done(), "\"ngram_indexes\" has only {} elements", count);
        if (columns.done()) continue;
        const int64_t column = columns.Next();
        const auto weight = static_cast<float>(weighted == 0 ? 1 : weights.Next());
        if (is_counted) Add(tokens.values<int64_t>().subspan(first, length), column, weight);
      }
    }
  }

  void Infer(Shapes& io) const {
    io.Out(0).type = DataType::kFloat32;
    pool_.RequireComparable(io.Type(0));
    Require(io.Rank(0) <= 2, "needs one row of tokens or a matrix of them, got {}", io.In(0));
    io.Out(0).shape = io.Rank(0) == 2 ? Dims{io.Shape(0)[0], width_} : Dims{width_};
  }

  void Run(Call& call) const {
    const Context& context = call.context();
    const Tensor tokens = pool_.Find(context, call.In(0));
    Tensor y = call.Out(0);
    const int64_t rows = y.size() / width_, size = tokens.size() / rows;
    context.ParallelFor(rows, 20 * static_cast<double>(size) + 0.2 * static_cast<double>(width_), [&](Chunk chunk) {
      Pacer pacer(context);
      for (int64_t row = chunk.begin; row < chunk.end; ++row) {
        float* totals = y.data<float>() + row * width_;
        std::fill_n(totals, width_, 0.0F);
        for (int64_t skipped = 0; skipped <= std::min(most_skipped_, size); ++skipped) {
          Count(pacer, tokens.values<int64_t>().subspan(row * size, size), skipped + 1, totals);
        }
      }
    });
  }

 private:
  enum class Mode : uint8_t { kCounts, kPresence, kWeightedCounts };

  struct Node {
    int64_t column = -1;
    float weight = 0;
    bool continues = false;
  };

  static int64_t EdgeKey(int64_t node, int64_t token) { return node << 31 | token; }

  void Add(std::span<const int64_t> ngram, int64_t column, float weight) {
    int64_t node = ngram[0];
    for (const int64_t token : ngram.subspan(1)) {
      nodes_[node].continues = true;
      const auto [edge, is_new] = edges_.try_emplace(EdgeKey(node, token), std::ssize(nodes_));
      if (is_new) nodes_.emplace_back();
      node = edge->second;
    }
    nodes_[node].column = column;
    nodes_[node].weight = weight;
  }

  void Count(Pacer& pacer, std::span<const int64_t> tokens, size_t step, float* totals) const {
    for (size_t start = 0; start < tokens.size(); ++start) {
      for (size_t at = start, node = tokens[start];;) {
        pacer.Spend(30);
        const auto [column, weight, continues] = nodes_[node];
        // A single token is the same whatever is skipped, so it counts once.
        if (column >= 0 && (step == 1 || at > start))
          totals[column] = weight + (mode_ == Mode::kPresence ? 0 : totals[column]);
        if (!continues || (at += step) >= tokens.size()) break;
        const auto edge = edges_.find(EdgeKey(static_cast<int64_t>(node), tokens[at]));
        if (edge == edges_.end()) break;
        node = edge->second;
      }
    }
  }

  Mode mode_;
  int64_t shortest_, longest_, most_skipped_;
  int64_t width_ = 0;
  Dictionary pool_;
  std::vector<Node> nodes_;
  std::unordered_map<int64_t, int64_t> edges_;
};

}  // namespace

Operators NgramOps() {
  static constexpr Operator kOperators[] = {Define<TfIdfVectorizer>("TfIdfVectorizer")};
  return kOperators;
}

}  // namespace ortolan
