#include "graph/graph.h"
#include "ops/math/elementwise.h"
#include "ops/math/number_text.h"

namespace ortolan {
namespace {

DataType TargetOf(const Attributes& attributes) { return ToDataType(attributes.Int("to")); }

Rounding RoundingOf(const Attributes& attributes) {
  return {attributes.Flag("saturate", true),
          attributes.Choice<Rounding::PowerOfTwo>("round_mode", "up", {"up", "down", "nearest"})};
}

void InferCast(Shapes& io, DataType to) {
  io.Out(0) = {to, io.In(0).shape};
  for (const DataType type : {io.Type(0), to}) {
    Require(IsNumber(type) || type == DataType::kBool || type == DataType::kString, "cannot convert {} to {}",
            io.Type(0), to);
  }
}

void RunCast(Call& call, Rounding rounding) {
  const Context& context = call.context();
  const Tensor& x = call.In(0);
  if (x.type() == call.OutType(0)) return call.Set(0, call.Take(0));
  if (x.type() == DataType::kString) return ParseNumbers(context, Dense(context, x), call.Out(0), rounding);
  if (call.OutType(0) == DataType::kString) return PrintNumbers(context, Dense(context, x), call.Out(0));
  if (x.dense()) return ConvertInto(context, x, call.Out(0), rounding);
  if (const std::optional<Shape> order = x.DenseOrder()) {
    return ConvertInto(context, x, call.OutInOrder(0, *order), rounding);
  }
  ConvertInto(context, Dense(context, x), call.Out(0), rounding);
}

struct Cast {
  DataType to;
  Rounding rounding;

  explicit Cast(const Attributes& attributes) : to(TargetOf(attributes)), rounding(RoundingOf(attributes)) {}

  static bool Lower(Patch& patch) {
    const bool idle = patch.InputCount() == 1 && patch.In(0).type() != DataType::kUnknown &&
                      patch.In(0).type() == TargetOf(patch.attributes());
    return idle && patch.Replace(patch.In(0));
  }

  void Infer(Shapes& io) const { InferCast(io, to); }

  void Propagate(Shapes& io) const {
    if (IsInteger(to)) PropagateElements(io, [](std::span<const Dim> x) { return x[0]; });
  }

  // Among floats, a boolean is 0 or 1 already.
  std::optional<ScalarStep> AsScalar(const Node& node) const {
    return node.In(0)->info.type == DataType::kBool ? std::optional(ScalarStep()) : std::nullopt;
  }

  void Run(Call& call) const { RunCast(call, rounding); }
};

// It runs only where the type of its second input is not known at load.
struct CastLike {
  Rounding rounding;

  explicit CastLike(const Attributes& attributes) : rounding(RoundingOf(attributes)) {}

  static constexpr std::string_view kMakes = "Cast";
  static bool Lower(Patch& patch) {
    if (patch.In(1).type() == DataType::kUnknown) return false;
    const std::optional<float> meant = patch.In(0).edge()->unrounded;
    if (meant && IsHalfFloat(patch.In(1).type())) return patch.Replace(patch.Scalar(*meant, patch.In(1)));
    Attributes attributes = patch.attributes();
    attributes.Set({"to", patch.In(1).type()});
    return patch.Replace(patch.Op("Cast", {patch.In(0)}, std::move(attributes)));
  }

  void Infer(Shapes& io) const {
    io.Out(0).shape = io.In(0).shape;
    InferCast(io, io.Type(1));
  }

  void Run(Call& call) const { RunCast(call, rounding); }
};

struct BitCast {
  DataType to;

  explicit BitCast(const Attributes& attributes) : to(TargetOf(attributes)) {}

  void Infer(Shapes& io) const {
    io.Out(0) = {to, io.In(0).shape};
    const int bits = TraitsOf(to).bits;
    Require(bits != 0 && bits == TraitsOf(io.Type(0)).bits,
            "cannot read the bits of {} as {}: it needs two types of one width, other than string", io.Type(0), to);
  }

  void Run(Call& call) const {
    const Tensor& x = call.In(0);
    // A C++ boolean must be 0 or 1.
    call.Set(0, to == DataType::kBool ? Converted(call.context(), x.Reinterpreted(DataType::kUint8), to)
                                      : x.Reinterpreted(to));
  }
};

}  // namespace

Operators CastOps() {
  static constexpr Operator kOperators[] = {
      Define<Cast>("Cast", {.strided = 1}),
      Define<CastLike>("CastLike", {.inputs = 2, .strided = Traits::kAllInputs}),
      Define<BitCast>("BitCast", {.strided = 1, .view = true, .halves = Halves::kAsDeclared}),
  };
  return kOperators;
}

}  // namespace ortolan
