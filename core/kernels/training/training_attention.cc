#include "kernels/training/training_attention.h"

#include <algorithm>

#include "kernels/elementwise/vector_math.h"
#include "kernels/gemm/small_product.h"
#include "kernels/training/gradient_kernels.h"

namespace ortolan {
namespace {

// A matrix in scratch memory, with one copy for each thread.
class ScratchMatrix {
 public:
  ScratchMatrix(const Context& context, int64_t rows, int64_t columns)
      : stride(ScratchStride(RoundUp(columns, DropoutDraw::kBlock))),
        floats_(context, CheckedMultiply(rows, stride), context.threads()) {}

  float* Row(int thread, int64_t row = 0) const { return floats_.data(thread) + row * stride; }

  const int64_t stride;

 private:
  Scratch<float> floats_;
};

// The forward and the backward pass. Each task is one head, whose queries are processed a block of rows at a time.
class Pass {
 public:
  Pass(const Context& context, const AttentionProblem& problem, const DropoutDraw& dropout, Isa isa)
      : context_(context),
        problem_(problem),
        dropout_(dropout),
        isa_(isa),
        block_(std::min(problem.queries, BlockRows(problem.keys))),
        queries_(context, block_, problem.head_size),
        transposed_keys_(context, problem.head_size, problem.keys),
        weights_(context, block_, problem.keys),
        factors_(context, 1, problem.keys) {}

  void Forward() const {
    const ScratchMatrix values(context_, problem_.keys, problem_.value_size);
    ForEachHead(1, [&](const Head& head) {
      Pack(KeyHead(problem_.value, head, problem_.value_size), values, head);
      ForEachBlock(head, [&](IndexRange rows, int64_t keys) {
        for (int64_t row = 0; row < rows.size(); ++row) {
          Drop(Draw(head, rows.begin + row, keys), weights_.Row(head.thread, row), keys);
        }
        Multiply({rows.size(), problem_.value_size, keys, weights_.Row(head.thread), weights_.stride,
                  values.Row(head.thread), values.stride, RowOf(problem_.output, head, rows.begin),
                  problem_.output.row_stride},
                 isa_);
      });
    });
  }

  // The gradients of the key and the value are summed transposed, so that the large matrices are read as they lie.
  void Backward(const AttentionGradients& gradients) const {
    const int64_t all_keys = problem_.keys, size = problem_.head_size, value_size = problem_.value_size;
    const ScratchMatrix packed_keys(context_, all_keys, size), transposed_values(context_, value_size, all_keys);
    const ScratchMatrix key_sums(context_, size, all_keys), value_sums(context_, value_size, all_keys);
    const ScratchMatrix outputs(context_, block_, value_size), scores(context_, block_, all_keys);
    const ScratchMatrix transposed(context_, std::max(size, value_size), block_);
    ForEachHead(2.5, [&](const Head& head) {
      const int thread = head.thread;
      Pack(KeyHead(problem_.key, head, size), packed_keys, head);
      Pack(Transposed(KeyHead(problem_.value, head, value_size)), transposed_values, head);
      std::fill(key_sums.Row(thread), key_sums.Row(thread, size), 0.0F);
      std::fill(value_sums.Row(thread), value_sums.Row(thread, value_size), 0.0F);
      ForEachBlock(head, [&](IndexRange rows, int64_t keys) {
        const auto add_transposed_product = [&](const ScratchMatrix& left, int64_t columns, const ScratchMatrix& right,
                                                const ScratchMatrix& sums, float scale) {
          Pack({left.Row(thread), columns, rows.size(), 1, left.stride}, transposed, head);
          Multiply({columns, keys, rows.size(), transposed.Row(thread), transposed.stride, right.Row(thread),
                    right.stride, sums.Row(thread), sums.stride, true, scale},
                   isa_);
        };
        Pack(RowsOf(gradients.output, head, rows, value_size), outputs, head);
        Multiply({rows.size(), keys, value_size, outputs.Row(thread), outputs.stride, transposed_values.Row(thread),
                  transposed_values.stride, scores.Row(thread), scores.stride},
                 isa_);
        for (int64_t row = 0; row < rows.size(); ++row) {
          float *weight = weights_.Row(thread, row), *score = scores.Row(thread, row);
          const float* factors = Draw(head, rows.begin + row, keys);
          Drop(factors, score, keys);
          kernels_.softmax(score, weight, score, keys);
          Drop(factors, weight, keys);
          if (gradients.scores.data == nullptr) continue;
          float* wanted = RowOf(gradients.scores, head, rows.begin + row);
          std::fill_n(std::copy_n(score, keys, wanted), all_keys - keys, 0.0F);
        }
        Multiply(
            {rows.size(), size, keys, scores.Row(thread), scores.stride, packed_keys.Row(thread), packed_keys.stride,
             RowOf(gradients.query, head, rows.begin), gradients.query.row_stride, false, problem_.scale},
            isa_);
        add_transposed_product(outputs, value_size, weights_, value_sums, 1);
        add_transposed_product(queries_, size, scores, key_sums, problem_.scale);
      });
      const auto store = [&](const ScratchMatrix& sums, int64_t columns, const Heads<float>& to) {
        pack_({sums.Row(thread), all_keys, columns, 1, sums.stride}, RowOf(to, head, 0), to.row_stride);
      };
      store(key_sums, size, gradients.key);
      store(value_sums, value_size, gradients.value);
    });
  }

 private:
  struct Head {
    int64_t entry, number;
    int thread;
  };

  // Two blocks of scores should fit in the level 2 cache, but a block has at least 32 rows, to amortise reading the
  // keys.
  static int64_t BlockRows(int64_t keys) {
    constexpr int64_t kScores = 48 * 1024;
    return std::clamp<int64_t>(kScores / std::max<int64_t>(keys, 1) / 16, 2, 4) * 16;
  }

  template <class T>
  static T* RowOf(const Heads<T>& heads, const Head& head, int64_t row) {
    return heads.data + head.entry * heads.batch_stride + head.number * heads.head_stride + row * heads.row_stride;
  }

  static MatrixView RowsOf(const Heads<const float>& heads, const Head& head, IndexRange rows, int64_t columns) {
    return {RowOf(heads, head, rows.begin), rows.size(), columns, heads.row_stride, heads.column_stride};
  }

  MatrixView KeyHead(const Heads<const float>& heads, const Head& head, int64_t columns) const {
    return RowsOf(heads, {head.entry, head.number / (problem_.heads / problem_.key_heads)}, {0, problem_.keys},
                  columns);
  }

  void Pack(const MatrixView& matrix, const ScratchMatrix& to, const Head& head) const {
    pack_(matrix, to.Row(head.thread), to.stride);
  }

  int64_t KeysSeenBy(int64_t query) const {
    return problem_.keys_after < 0 ? problem_.keys : std::min(problem_.keys, query + problem_.keys_after + 1);
  }

  void ForEachHead(double effort, FunctionRef<void(const Head&)> body) const {
    const double scores = static_cast<double>(problem_.queries + 8) * static_cast<double>(problem_.keys + 8);
    const double cycles = effort * scores * (2 + static_cast<double>(problem_.head_size + problem_.value_size) / 24);
    context_.ParallelFor(problem_.batch * problem_.heads, cycles, [&](Chunk chunk) {
      for (int64_t item = chunk.begin; item < chunk.end; ++item) {
        const Head head = {item / problem_.heads, item % problem_.heads, chunk.thread};
        Pack(Transposed(KeyHead(problem_.key, head, problem_.head_size)), transposed_keys_, head);
        body(head);
      }
    });
  }

  // Fills queries_ and weights_ for each block of queries, and says how many keys the block sees.
  void ForEachBlock(const Head& head, FunctionRef<void(IndexRange rows, int64_t keys)> body) const {
    for (int64_t first = 0; first < problem_.queries; first += block_) {
      context_.CheckStop();
      const IndexRange rows = {first, std::min(problem_.queries, first + block_)};
      const int64_t keys = KeysSeenBy(rows.end - 1);
      Pack(RowsOf(problem_.query, head, rows, problem_.head_size), queries_, head);
      Multiply({rows.size(), keys, problem_.head_size, queries_.Row(head.thread), queries_.stride,
                transposed_keys_.Row(head.thread), transposed_keys_.stride, weights_.Row(head.thread), weights_.stride,
                false, problem_.scale},
               isa_);
      for (int64_t query = rows.begin; query < rows.end; ++query) {
        float* row = weights_.Row(head.thread, query - first);
        const int64_t seen = KeysSeenBy(query);
        if (problem_.mask.data != nullptr) {
          combine_(ScalarOp::kAdd, row, 1, RowOf(problem_.mask, head, query), problem_.mask.column_stride, row, seen);
        }
        kernels_.weigh_scores(row, seen);
        std::fill(row + seen, row + keys, 0.0F);
      }
      body(rows, keys);
    }
  }

  // The dropout factors of a query's weights, or null without dropout.
  const float* Draw(const Head& head, int64_t query, int64_t keys) const {
    if (dropout_.ratio == 0) return nullptr;
    const int64_t row = (head.entry * problem_.heads + head.number) * problem_.queries + query;
    draw_(dropout_, row, keys, dropout_.ratio < 1 ? 1 / (1 - dropout_.ratio) : 0, factors_.Row(head.thread));
    return factors_.Row(head.thread);
  }

  void Drop(const float* factors, float* row, int64_t keys) const {
    if (factors != nullptr) combine_(ScalarOp::kMultiply, row, 1, factors, 1, row, keys);
  }

  const Context& context_;
  const AttentionProblem& problem_;
  const DropoutDraw& dropout_;
  Isa isa_;
  const GradientKernels& kernels_ = Kernels<GradientKernels>(isa_);
  MatrixCopier<float> pack_ = Kernels<FloatKernels>(isa_).copy;
  decltype(VectorMath::combine) combine_ = Kernels<VectorMath>(isa_).combine;
  decltype(DropoutKernels::draw) draw_ = Kernels<DropoutKernels>(isa_).draw;
  int64_t block_;
  ScratchMatrix queries_, transposed_keys_, weights_, factors_;
};

}  // namespace

void AttendWithDropout(const Context& context, const AttentionProblem& problem, const DropoutDraw& dropout, Isa isa) {
  Pass(context, problem, dropout, isa).Forward();
}

void DifferentiateAttention(const Context& context, const AttentionProblem& problem, const DropoutDraw& dropout,
                            const AttentionGradients& gradients, Isa isa) {
  Pass(context, problem, dropout, isa).Backward(gradients);
}

}  // namespace ortolan
