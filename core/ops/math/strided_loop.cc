// The loop behind MapElements. It visits the output in memory order, one tile at a time. An input that is not dense in
// a tile, or not of the body's type, is first copied to a buffer in the level 1 cache. So a body always sees long dense
// runs, whatever the strides and types.

#include <algorithm>
#include <cstring>

#include "kernels/elementwise/convert.h"
#include "ops/math/elementwise.h"

namespace ortolan {
namespace {

// Calling the body for each row pays from this length on. Shorter rows are gathered into tiles.
constexpr int64_t kLongRow = 256;

struct Axis {
  int64_t size;
  std::array<int64_t, kMaxOperands> strides;  // Of the inputs.
};
using Axes = SmallVector<Axis>;

int64_t BroadcastStride(const Tensor& tensor, int64_t axis_from_end) {
  const int64_t axis = tensor.rank() - axis_from_end;
  return axis < 0 || tensor.shape()[axis] == 1 ? 0 : tensor.strides()[axis];
}

// The loop's axes, from the output's innermost outwards. Neighbours that are contiguous in every operand are merged.
Axes MergedAxes(std::span<const Tensor* const> inputs, const Tensor& output) {
  Axes axes;
  for (int64_t covered = 1; covered < output.size();) {
    int64_t place = output.rank() - 1;
    while (output.shape()[place] == 1 || output.strides()[place] != covered) --place;
    Axis axis{output.shape()[place], {}};
    bool continues = !axes.empty();
    for (size_t input = 0; input < inputs.size(); ++input) {
      axis.strides[input] = BroadcastStride(*inputs[input], output.rank() - place);
      continues = continues && axis.strides[input] == axes.back().strides[input] * axes.back().size;
    }
    covered *= axis.size;
    if (continues) {
      axes.back().size *= axis.size;
    } else {
      axes.push_back(axis);
    }
  }
  if (axes.empty()) axes.push_back({1, {1, 1, 1}});
  return axes;
}

// Copies `count` steps along axes[outermost], each with all of the axes within it.
template <size_t kSize>
std::byte* Gather(const std::byte* from, const Axis* axes, size_t outermost, int64_t count, size_t input,
                  std::byte* __restrict to) {
  const int64_t stride = axes[outermost].strides[input] * int64_t{kSize};
  if (outermost > 1) {
    for (int64_t i = 0; i < count; ++i) {
      to = Gather<kSize>(from + i * stride, axes, outermost - 1, axes[outermost - 1].size, input, to);
    }
    return to;
  }
  const int64_t rows = outermost == 0 ? 1 : count, length = outermost == 0 ? count : axes[0].size;
  const int64_t step = axes[0].strides[input] * int64_t{kSize};
  for (int64_t row = 0; row < rows; ++row, to += length * kSize) {
    const std::byte* first = from + row * stride;
    if (step == 0) {
      for (int64_t i = 0; i < length; ++i) std::memcpy(to + i * kSize, first, kSize);
    } else if (step == kSize && length > 8) {
      std::memcpy(to, first, length * kSize);
    } else {
      for (int64_t i = 0; i < length; ++i) std::memcpy(to + i * kSize, first + i * step, kSize);
    }
  }
  return to;
}

auto GatherFor(size_t size) {
  return size == 4 ? Gather<4> : size == 8 ? Gather<8> : size == 1 ? Gather<1> : size == 2 ? Gather<2> : Gather<16>;
}

struct TileBuffer {
  alignas(kAlignment) std::byte bytes[kStretchBytes];
};

// A tile is a range of one axis, the cut axis, with the whole of every axis inside it. For an output of [N, 1000, 8]
// and room for 2048 elements, the middle axis is cut, and a tile is at most [1, 256, 8].
class TiledLoop {
 public:
  TiledLoop(std::span<const Tensor* const> inputs, Tensor& output, const LoopSignature& signature, int64_t capacity)
      : inputs_(inputs), output_(output), signature_(signature), axes_(MergedAxes(inputs, output)) {
    while (axes_[0].size < kLongRow && cut_ + 1 < axes_.size() && within_ * axes_[cut_].size <= capacity / 2) {
      within_ *= axes_[cut_++].size;
    }
    steps_ = std::min(capacity / within_, axes_[cut_].size);
    tiles_along_ = CeilDivide(axes_[cut_].size, steps_);
    for (size_t input = 0; input < inputs.size(); ++input) access_[input] = AccessTo(input);
  }

  // Whether an input is read across its rows, which the blocked copy does much faster than a gather.
  bool Transposes(size_t input) const {
    return axes_.size() > 1 && axes_[0].strides[input] > 1 && inputs_[input]->size() == output_.size();
  }

  void Run(const Context& context, StretchBody body) const {
    const int64_t tiles = output_.size() / (within_ * axes_[cut_].size) * tiles_along_;
    const double cycles = signature_.cycles * static_cast<double>(output_.size()) / static_cast<double>(tiles) + 40;
    context.ParallelFor(tiles, cycles, [&](Chunk chunk) { RunTiles(chunk, body); });
  }

 private:
  enum Access : uint8_t { kDense, kRepeated, kGathered };

  // What a buffer holds, so that a bias or a scalar is gathered once for many tiles.
  struct Held {
    const std::byte* source = nullptr;
    int64_t steps = 0;
  };

  Access AccessTo(size_t input) const {
    bool dense = true, repeated = signature_.takes_steps;
    int64_t expected = 1;
    for (size_t axis = 0; axis <= cut_; expected *= axes_[axis++].size) {
      dense &= axes_[axis].strides[input] == expected;
      repeated &= axes_[axis].strides[input] == 0;
    }
    return dense ? kDense : repeated ? kRepeated : kGathered;
  }

  void Fill(size_t input, const Held& wanted, TileBuffer& buffer, TileBuffer& spare) const {
    const DataType from = inputs_[input]->type(), to = signature_.inputs[input];
    const std::byte* dense = wanted.source;
    if (access_[input] == kGathered) {
      std::byte* gathered = from == to ? buffer.bytes : spare.bytes;
      GatherFor(SizeOf(from))(wanted.source, axes_.data(), cut_, wanted.steps, input, gathered);
      dense = gathered;
    }
    if (from != to) ConvertRun(from, dense, to, buffer.bytes, access_[input] == kRepeated ? 1 : wanted.steps * within_);
  }

  void RunTiles(Chunk chunk, StretchBody body) const {
    TileBuffer buffers[kMaxOperands], spare;
    Held held[kMaxOperands];
    const Axis& cut = axes_[cut_];
    int64_t line = chunk.begin / tiles_along_, first = chunk.begin % tiles_along_ * steps_;
    Position position(std::span<const Axis>(axes_).subspan(cut_ + 1), line);
    for (int64_t tile = chunk.begin; tile < chunk.end; ++tile) {
      const int64_t steps = std::min(steps_, cut.size - first);
      std::byte* destination = output_.raw() + (line * cut.size + first) * within_ * SizeOf(output_.type());
      Stretch stretch{{}, {}, signature_.output == output_.type() ? destination : spare.bytes, steps * within_};
      for (size_t input = 0; input < inputs_.size(); ++input) {
        const Tensor& tensor = *inputs_[input];
        const int64_t offset = position.offsets[input] + first * cut.strides[input];
        const std::byte* source = tensor.raw() + offset * static_cast<int64_t>(SizeOf(tensor.type()));
        if (access_[input] == kGathered || tensor.type() != signature_.inputs[input]) {
          if (held[input].source != source || held[input].steps < steps) {
            held[input] = {source, steps};
            Fill(input, held[input], buffers[input], spare);
          }
          source = buffers[input].bytes;
        }
        stretch.inputs[input] = source;
        stretch.steps[input] = access_[input] == kRepeated ? 0 : 1;
      }
      body(stretch);
      if (stretch.output != destination) {
        ConvertRun(signature_.output, spare.bytes, output_.type(), destination, stretch.count);
      }
      if ((first += steps) == cut.size) {
        first = 0;
        ++line;
        position.Advance();
      }
    }
  }

  // Counts through the axes outside the tiles.
  struct Position {
    std::span<const Axis> axes;
    int64_t indices[kMaxRank];
    std::array<int64_t, kMaxOperands> offsets{};

    Position(std::span<const Axis> outer_axes, int64_t line) : axes(outer_axes) {
      for (size_t axis = 0; axis < axes.size(); line /= axes[axis++].size) {
        Move(axis, indices[axis] = line % axes[axis].size);
      }
    }

    void Advance() {
      for (size_t axis = 0; axis < axes.size(); ++axis) {
        if (++indices[axis] < axes[axis].size) return Move(axis, 1);
        indices[axis] = 0;
        Move(axis, 1 - axes[axis].size);
      }
    }

    void Move(size_t axis, int64_t steps) {
      for (size_t input = 0; input < kMaxOperands; ++input) offsets[input] += steps * axes[axis].strides[input];
    }
  };

  std::span<const Tensor* const> inputs_;
  Tensor& output_;
  const LoopSignature& signature_;
  Axes axes_;
  size_t cut_ = 0;
  int64_t within_ = 1;  // Elements in one step along the cut axis.
  int64_t steps_, tiles_along_;
  std::array<Access, kMaxOperands> access_{};
};

}  // namespace

void MapElements(const Context& context, const Operands& inputs, Tensor& output, const LoopSignature& signature,
                 StretchBody body) {
  if (output.size() == 0) return;
  Stretch whole{{}, {}, output.raw(), output.size()};
  bool direct = output.dense() && output.type() == signature.output;
  size_t count = 0, widest = std::max({sizeof(float), SizeOf(output.type()), SizeOf(signature.output)});
  for (; count < kMaxOperands && inputs[count] != nullptr; ++count) {
    const Tensor& input = *inputs[count];
    const bool full = input.dense() && input.size() == output.size();
    whole.inputs[count] = input.raw();
    whole.steps[count] = full ? 1 : 0;
    direct &= input.type() == signature.inputs[count] && (full || (input.size() == 1 && signature.takes_steps));
    widest = std::max({widest, SizeOf(input.type()), SizeOf(signature.inputs[count])});
  }
  const bool small = output.size() * widest <= kStretchBytes;
  if (direct && small) return body(whole);

  const TiledLoop loop({inputs.data(), count}, output, signature, kStretchBytes / widest);
  for (size_t input = 0; input < count && !small; ++input) {
    if (!loop.Transposes(input)) continue;
    const Tensor aligned =
        Tensor(inputs[input]->type(), output.shape(), context.memory()).Strided(output.shape(), output.strides());
    Copy(context, *inputs[input], aligned);
    Operands changed = inputs;
    changed[input] = &aligned;
    return MapElements(context, changed, output, signature, body);
  }
  loop.Run(context, body);
}

}  // namespace ortolan
