// Operators that report or change a shape, and leave the elements in their order.

#include <algorithm>

#include "ops/common/family.h"
#include "ops/shape/rules.h"

namespace ortolan {
namespace {

struct Identity {
  void Infer(Shapes& io) const { io.Out(0) = io.In(0); }
  void Propagate(Shapes& io) const { PropagateUnchanged(io); }
  void Run(Call& call) const { call.Set(0, call.Take(0)); }
};

struct ShapeOf {
  int64_t start, end;

  explicit ShapeOf(const Attributes& attributes)
      : start(attributes.Int("start", 0)), end(attributes.Int("end", INT64_MAX)) {}

  template <class List>
  auto Chosen(const List& sizes) const {
    const auto rank = static_cast<int64_t>(sizes.size());
    const auto clamp = [&](int64_t axis) { return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank); };
    return std::span(sizes.begin() + clamp(start), std::max<int64_t>(clamp(end) - clamp(start), 0));
  }

  void Infer(Shapes& io) const {
    const std::optional<Dims>& shape = io.In(0).shape;
    io.Out(0) = {DataType::kInt64, Dims{shape ? Dim(std::ssize(Chosen(*shape))) : Dim::UnknownSize()}};
  }

  void Propagate(Shapes& io) const {
    const auto sizes = Chosen(io.Shape(0));
    io.SetContents(0, Dims(sizes.begin(), sizes.end()));
  }

  void Run(Call& call) const {
    const auto sizes = Chosen(call.In(0).shape());
    std::copy(sizes.begin(), sizes.end(), call.Out(0).data<int64_t>());
  }
};

struct Size {
  void Infer(Shapes& io) const { io.Out(0) = {DataType::kInt64, Dims()}; }
  void Propagate(Shapes& io) const { io.SetContents(0, {Product(io.Shape(0))}); }
  void Run(Call& call) const { *call.Out(0).data<int64_t>() = call.In(0).size(); }
};

// The base of the operators below, which differ only in their shape rule.
struct Reshaping {
  void Propagate(Shapes& io) const { PropagateUnchanged(io); }
  void Run(Call& call) const { call.Set(0, Reshaped(call.context(), call.In(0), call.OutShape(0))); }
};

Dim ProductWithoutZeros(const Dims& sizes) {
  Dim product = 1;
  for (const Dim& size : sizes) product = size == 0 ? product : product * size;
  return product;
}

struct Reshape : Reshaping {
  bool allow_zero;

  explicit Reshape(const Attributes& attributes) : allow_zero(attributes.Flag("allowzero")) {}

  static bool Lower(Patch& patch) { return patch.UpgradeAttributesToInputs(5, {"shape"}) || AllowEmpty(patch); }

  // Exporters compute a shape from sizes, and leave allowzero unset. A size of 0 would then stand for that of the
  // input's own axis, and an empty tensor be refused. onnxruntime's optimiser mends that, so models rely on it.
  static bool AllowEmpty(Patch& patch) {
    const std::optional<Dims>& target = patch.In(1).edge()->contents;
    if (!target || patch.attributes().Flag("allowzero")) return false;
    const Dims& wanted = *target;
    const std::optional<Dims>& input = patch.In(0).info().shape;
    bool ambiguous = false;
    Shape fixed;
    for (size_t axis = 0; axis < wanted.size(); ++axis) {
      const Dim& size = wanted[axis];
      if (size.known() && size.value() <= 0) return false;
      ambiguous |= MayEqual(size, 0) && (!input || axis >= input->size() || NonZeroOr(size, (*input)[axis]) != size);
      fixed.push_back(size.known() ? size.value() : -1);
    }
    if (!ambiguous) return false;
    if (input && std::ranges::all_of(wanted, &Dim::NonNegative) && Product(*input) == Product(wanted)) {
      return patch.Upgrade(patch.Inputs(), {{"allowzero", 1}});
    }
    // If all other sizes are constants, the one that is computed must be what remains of the element count.
    return std::ranges::count(fixed, -1) == 1 && patch.Upgrade({patch.In(0), patch.Ints(fixed)}, {});
  }

  void Infer(Shapes& io) const {
    io.Out(0).type = io.In(0).type;
    const Dims wanted = AxisList(io, 1);
    const std::optional<Dims>& input = io.In(0).shape;
    const auto inferred = static_cast<size_t>(std::find(wanted.begin(), wanted.end(), -1) - wanted.begin());
    const bool infers = inferred < wanted.size();

    Dims shape;
    for (size_t axis = 0; axis < wanted.size(); ++axis) {
      const Dim& size = wanted[axis];
      if (axis == inferred) {
        shape.push_back(1);
      } else if (size.known() || size.NonNegative() || infers) {
        Require(MayBeAtLeast(size, 0), "the shape {} may have one -1, and no other negative size", wanted);
        shape.push_back(allow_zero ? size : KeepingAtZero(size, input, axis));
      } else {
        shape.push_back(Dim::UnknownSize());  // It may turn out to be the -1.
      }
    }
    if (infers) shape[inferred] = input ? Remaining(*input, shape, wanted) : Dim::UnknownSize();
    Require(!input || MayEqual(Product(*input), Product(shape)), "cannot reshape {} to {}", io.In(0), wanted);
    io.Out(0).shape = std::move(shape);
  }

  static Dim KeepingAtZero(const Dim& size, const std::optional<Dims>& input, size_t axis) {
    if (size.known() && size.value() != 0) return size;
    if (!input) return NonZeroOr(size, Dim::UnknownSize());
    if (axis < input->size()) return NonZeroOr(size, (*input)[axis]);
    Require(!size.known(), "a 0 keeps the size of axis {}, which the shape {} lacks", axis, *input);
    return size;
  }

  // What -1 stands for.
  Dim Remaining(const Dims& input, const Dims& others, const Dims& wanted) const {
    const Dim divisor = Product(others);
    if (divisor != 0) return FloorDivide(Product(input), divisor);
    // Any size would fit. Under allowzero, onnxruntime lets the zeros cancel.
    Require(allow_zero, "cannot reshape {} to {}: beside a size of 0, -1 could be any size", input, wanted);
    return ToShape(input) && ToShape(others) ? FloorDivide(ProductWithoutZeros(input), ProductWithoutZeros(others))
                                             : Dim::UnknownSize();
  }
};

struct Flatten : Reshaping {
  int64_t axis;

  explicit Flatten(const Attributes& attributes) : axis(attributes.Int("axis", 1)) {}

  void Infer(Shapes& io) const {
    io.Out(0).type = io.In(0).type;
    if (!io.In(0).shape) io.Out(0).shape = UnknownSizes(2);
    const std::span<const Dim> sizes = io.Shape(0);
    const int64_t split = axis == io.Rank(0) ? axis : NormalizeAxis(axis, io.Rank(0));
    io.Out(0).shape = Dims{Product(sizes.first(split)), Product(sizes.subspan(split))};
  }
};

struct Squeeze : Reshaping {
  explicit Squeeze(const Attributes&) {}

  static bool Lower(Patch& patch) { return patch.UpgradeAttributesToInputs(13, {"axes"}); }

  void Infer(Shapes& io) const {
    io.Out(0).type = io.In(0).type;
    const Dims& input = io.Shape(0);
    const Dims listed = io.Has(1) ? AxisList(io, 1) : Dims();
    Require(listed.size() <= input.size(), "cannot remove the axes {} of {}", listed, io.In(0));
    const std::optional<Shape> given = ToShape(listed);
    if (!given) {
      io.Out(0).shape = UnknownSizes(input.size() - listed.size());
      return;
    }
    const Shape axes = NormalizeAxes(*given, io.Rank(0));
    Dims shape;
    for (size_t axis = 0; axis < input.size(); ++axis) {
      const bool removed =
          axes.empty() ? io.Known(input[axis]) == 1 : std::find(axes.begin(), axes.end(), axis) != axes.end();
      Require(!removed || MayEqual(input[axis], 1), "cannot remove axis {} of {}: its size is not 1", axis, io.In(0));
      if (!removed) shape.push_back(input[axis]);
    }
    io.Out(0).shape = std::move(shape);
  }
};

struct Unsqueeze : Reshaping {
  explicit Unsqueeze(const Attributes&) {}

  static bool Lower(Patch& patch) { return patch.UpgradeAttributesToInputs(13, {"axes"}); }

  void Infer(Shapes& io) const {
    io.Out(0).type = io.In(0).type;
    const Dims listed = AxisList(io, 1);
    const int64_t rank = io.Rank(0) + std::ssize(listed);
    const std::optional<Shape> given = ToShape(listed);
    if (!given) {
      io.Out(0).shape = UnknownSizes(rank);
      return;
    }
    const Shape axes = NormalizeAxes(*given, rank);
    const Dim* next = io.Shape(0).begin();
    Dims shape;
    for (int64_t axis = 0; axis < rank; ++axis) {
      shape.push_back(std::find(axes.begin(), axes.end(), axis) == axes.end() ? *next++ : 1);
    }
    io.Out(0).shape = std::move(shape);
  }
};

}  // namespace

Operators ReshapeOps() {
  static constexpr Operator kOperators[] = {
      Define<Identity>("Identity", {.strided = 1, .view = true, .dynamic = true}),
      Define<ShapeOf>("Shape", {.strided = 1, .halves = Halves::kMoves}),
      Define<Size>("Size", {.strided = 1, .halves = Halves::kMoves}),
      Define<Reshape>("Reshape", {.inputs = 2, .strided = 1, .view = true}),
      Define<Flatten>("Flatten", {.strided = 1, .view = true}),
      Define<Squeeze>("Squeeze", {.inputs = {1, 2}, .strided = 1, .view = true}),
      Define<Unsqueeze>("Unsqueeze", {.inputs = 2, .strided = 1, .view = true}),
  };
  return kOperators;
}

}  // namespace ortolan
