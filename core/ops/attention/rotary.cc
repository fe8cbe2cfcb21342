#include "ops/attention/rotary.h"

#include <algorithm>

#include "base/error.h"
#include "ops/attention/heads.h"
#include "ops/common/tensors.h"
#include "ops/nn/images.h"

namespace ortolan {
namespace {

// A tensor as dense float32 rows, which broadcasts to [batch, heads, tokens].
class Rows {
 public:
  Rows(const Context& context, const Tensor& tensor) : tensor_(Converted(context, tensor, DataType::kFloat32)) {
    if (tensor_.stride(-1) != 1) tensor_ = Dense(context, tensor_);
    for (int64_t axis = 0, missing = 4 - tensor_.rank(); axis < tensor_.rank() - 1; ++axis) {
      if (tensor_.dim(axis) != 1) strides_[missing + axis] = tensor_.stride(axis);
    }
  }

  const float* At(int64_t batch, int64_t head, int64_t token) const {
    return tensor_.data<float>() + batch * strides_[0] + head * strides_[1] + token * strides_[2];
  }

 private:
  Tensor tensor_;
  int64_t strides_[3] = {};
};

// `second` is how far the angles of a pair's second element lie from those of its first.
void RotateHalvesOf(const float* x, const float* cosines, const float* sines, int64_t pairs, int64_t second,
                    float* __restrict y) {
  for (int64_t i = 0; i < pairs; ++i) y[i] = x[i] * cosines[i] - x[pairs + i] * sines[i];
  for (int64_t i = 0; i < pairs; ++i) y[pairs + i] = x[pairs + i] * cosines[second + i] + x[i] * sines[second + i];
}

void RotateNeighbours(const float* x, const float* cosines, const float* sines, int64_t pairs, float* __restrict y) {
  for (int64_t i = 0; i < pairs; ++i) {
    y[2 * i] = x[2 * i] * cosines[i] - x[2 * i + 1] * sines[i];
    y[2 * i + 1] = x[2 * i + 1] * cosines[i] + x[2 * i] * sines[i];
  }
}

}  // namespace

Tensor Rotate(const Context& context, const Tensor& x, const Rotation& rotation) {
  Tensor y(DataType::kFloat32, x.shape(), kTokensOutermost, context.memory());
  if (y.size() == 0) return y;
  const Rows source(context, x), cosines(context, rotation.cosines), sines(context, rotation.sines);
  const int64_t heads = x.dim(1), tokens = x.dim(2), size = x.dim(3), pairs = rotation.pairs;
  const int64_t second = rotation.cosines.dim(-1) - pairs;
  context.ParallelFor(x.dim(0) * tokens, static_cast<double>(heads * (size / 2 + 10)), [&](Chunk chunk) {
    float* to = y.data<float>() + chunk.begin * heads * size;
    for (int64_t row = chunk.begin; row < chunk.end; ++row) {
      const int64_t batch = row / tokens, token = row % tokens;
      for (int64_t head = 0; head < heads; ++head, to += size) {
        const float *from = source.At(batch, head, token), *cosine = cosines.At(batch, head, token),
                    *sine = sines.At(batch, head, token);
        if (rotation.interleaved) {
          RotateNeighbours(from, cosine, sine, pairs, to);
        } else {
          RotateHalvesOf(from, cosine, sine, pairs, second, to);
        }
        std::copy(from + 2 * pairs, from + size, to + 2 * pairs);
      }
    }
  });
  return y;
}

Tensor AnglesAt(const Context& context, const Tensor& table, const Tensor& positions) {
  Tensor angles(table.type(), {positions.dim(0), 1, positions.dim(1), table.dim(1)}, context.memory());
  const size_t bytes = table.dim(1) * SizeOf(table.type());
  std::byte* next = angles.raw();
  for (const int64_t position : positions.values<int64_t>()) {
    Require(position >= 0 && position < table.dim(0), "position {} is outside the {} rows of cos_cache and sin_cache",
            position, table.dim(0));
    next = std::copy_n(table.raw() + position * bytes, bytes, next);
  }
  return angles;
}

Rotation RotationAt(const Context& context, const Tensor& cosines, const Tensor& sines, const Tensor& positions,
                    bool interleaved) {
  // The rows for one sequence's consecutive positions are read in place, which spares a copy on a single thread.
  const std::span<const int64_t> all = positions.values<int64_t>();
  const int64_t tokens = std::ssize(all);
  bool consecutive = positions.dim(0) == 1 && tokens > 0 && all[0] >= 0 && all[0] <= cosines.dim(0) - tokens;
  for (int64_t token = 1; consecutive && token < tokens; ++token) consecutive = all[token] == all[0] + token;
  const auto angles = [&](const Tensor& table) {
    return consecutive ? table.Sliced(0, all[0], tokens).ViewAs({1, 1, tokens, table.dim(1)})
                       : AnglesAt(context, table, positions);
  };
  return {cosines.dim(1), interleaved, angles(cosines), angles(sines)};
}

void CheckAngleTables(const Shapes& io, size_t cosines, const Dim& head_size) {
  Require(io.Has(cosines) && io.Has(cosines + 1), "a rotation needs cos_cache and sin_cache");
  CommonFloatType(io, cosines, cosines + 1);
  const Dims& angles = io.Shape(cosines, 2);
  RequireShape(io, cosines + 1, "sin_cache", angles);
  Require(MayBeAtLeast(head_size, angles[1] * 2), "cos_cache {} rotates more than a head's {} elements", angles,
          head_size);
}

Tensor PositionsFrom(const Context& context, std::span<const int64_t> firsts, int64_t tokens) {
  Tensor positions(DataType::kInt64, {std::ssize(firsts), tokens}, context.memory());
  auto* next = positions.data<int64_t>();
  for (const int64_t first : firsts) {
    for (int64_t token = 0; token < tokens; ++token) *next++ = CheckedAdd(first, token);
  }
  return positions;
}

}  // namespace ortolan
