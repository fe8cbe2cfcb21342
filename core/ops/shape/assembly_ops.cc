// Operators that put a tensor together from copies of whole blocks.

#include "ops/common/family.h"
#include "ops/shape/layout.h"
#include "ops/shape/rules.h"
#include "ops/shape/tiling.h"

namespace ortolan {
namespace {

struct Concat {
  int64_t axis;

  explicit Concat(const Attributes& attributes) : axis(attributes.Int("axis")) {}

  void Infer(Shapes& io) const {
    io.Out(0).shape = ConcatenatedShape(io, axis);
    io.Out(0).type = io.CommonType();
  }

  void Propagate(Shapes& io) const {
    const std::optional<Shape> shape = FollowedShape(io, 0);
    if (!shape || ElementCount(*shape) == 0) return;
    std::vector<Dims> parts;
    for (size_t input = 0; input < io.InputCount(); ++input) parts.push_back(io.Contents(input));
    const int64_t rows = ElementCount(std::span(*shape).first(NormalizeAxis(axis, std::ssize(*shape))));
    Dims contents;
    for (int64_t row = 0; row < rows; ++row) {
      for (const Dims& part : parts) {
        const int64_t length = std::ssize(part) / rows;
        contents.append(part.begin() + row * length, part.begin() + (row + 1) * length);
      }
    }
    io.SetContents(0, std::move(contents));
  }

  void Run(Call& call) const {
    SmallVector<const Tensor*> parts;
    for (size_t input = 0; input < call.InputCount(); ++input) parts.push_back(&call.In(input));
    Concatenate(call.context(), parts, axis, call.OutInOrder(0, SharedOrder(parts)));
  }
};

struct Tile {
  void Infer(Shapes& io) const {
    io.Out(0).type = io.In(0).type;
    const Dims repeats = SizeList(io, 1);
    Dims shape = io.In(0).shape ? io.Shape(0) : UnknownSizes(repeats.size());
    Require(shape.size() == repeats.size(), "needs a count for each axis of {}, got {}", io.In(0), repeats);
    for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = shape[axis] * repeats[axis];
    io.Out(0).shape = std::move(shape);
  }

  void Run(Call& call) const {
    const Tensor y = call.OutInOrder(0, MemoryOrder(call.In(0))), repeated = Repeated(call.In(0), y.shape());
    Copy(call.context(), repeated, y.ViewAs(repeated.shape()));
  }
};

// DepthToSpace and SpaceToDepth, which are one copy in opposite directions.
struct MoveBlocks {
  enum class Target : uint8_t { kSpace, kDepth };
  enum class Mode : uint8_t { kBlocksOutermost, kChannelsOutermost };

  int64_t block;
  Mode mode;
  Target target;

  MoveBlocks(const Attributes& attributes, Target target)
      : block(attributes.Int("blocksize")),
        mode(attributes.Choice<Mode>("mode", "DCR", {"DCR", "CRD"})),
        target(target) {
    Require(block > 0, "blocksize must be positive, got {}", block);
  }

  void Infer(Shapes& io) const {
    io.Out(0).type = io.In(0).type;
    const Dims x = io.In(0).shape ? io.Shape(0, 4) : UnknownSizes(4);
    const auto divide = [&](size_t axis, int64_t divisor) {
      Dim quotient = FloorDivide(x[axis], divisor);
      Require(MayEqual(quotient * divisor, x[axis]), "axis {} of {} is no multiple of {}", axis, io.In(0), divisor);
      return quotient;
    };
    const int64_t area = CheckedMultiply(block, block);
    // gcc 12 destroys the wrong temporaries when a list in a conditional expression throws.
    if (target == Target::kSpace) {
      io.Out(0).shape = Dims{x[0], divide(1, area), x[2] * block, x[3] * block};
    } else {
      io.Out(0).shape = Dims{x[0], x[1] * area, divide(2, block), divide(3, block)};
    }
  }

  // Both give the axes batch, channel, row, row within the block, column, and column within the block.
  Tensor ViewOfWide(const Tensor& x) const {
    return x.ViewAs({x.dim(0), x.dim(1), x.dim(2) / block, block, x.dim(3) / block, block});
  }
  Tensor ViewOfDeep(const Tensor& x) const {
    const int64_t channels = x.dim(1) / block / block;
    return mode == Mode::kBlocksOutermost
               ? x.ViewAs({x.dim(0), block, block, channels, x.dim(2), x.dim(3)}).Permuted(Shape{0, 3, 4, 1, 5, 2})
               : x.ViewAs({x.dim(0), channels, block, block, x.dim(2), x.dim(3)}).Permuted(Shape{0, 1, 4, 2, 5, 3});
  }

  void Run(Call& call) const {
    const Tensor& x = call.In(0);
    const Tensor y = call.OutInOrder(0, MemoryOrder(x));
    if (target == Target::kSpace) {
      Copy(call.context(), ViewOfDeep(x), ViewOfWide(y));
    } else {
      Copy(call.context(), ViewOfWide(x), ViewOfDeep(y));
    }
  }
};

}  // namespace

Operators AssemblyOps() {
  static constexpr Operator kOperators[] = {
      Define<Concat>("Concat", {.inputs = {1, Arity::kAny}, .strided = Traits::kAllInputs, .halves = Halves::kMoves}),
      Define<Tile>("Tile", {.inputs = 2, .strided = 1}),
      Define<MoveBlocks, MoveBlocks::Target::kSpace>("DepthToSpace", {.strided = 1}),
      Define<MoveBlocks, MoveBlocks::Target::kDepth>("SpaceToDepth", {.strided = 1}),
  };
  return kOperators;
}

}  // namespace ortolan
