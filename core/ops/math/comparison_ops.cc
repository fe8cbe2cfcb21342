// Comparisons, tests for NaN and infinity, and Where.

#include <cmath>
#include <cstring>
#include <string>

#include "ops/common/strings.h"
#include "ops/math/elementwise.h"

namespace ortolan {
namespace {

// Strings cannot go through the loop's buffers, so each input is laid out as the output is.
Tensor Spread(Call& call, size_t input) { return Dense(call.context(), call.In(input).BroadcastTo(call.OutShape(0))); }

// SSE2 compares no more than 32 bits of an integer at once.
template <class T>
bool AreEqual(T a, T b) {
  if constexpr (std::is_integral_v<T> && sizeof(T) == 8) {
    return (static_cast<uint32_t>(a ^ b) | static_cast<uint32_t>(static_cast<uint64_t>(a ^ b) >> 32)) == 0;
  }
  return a == b;
}

struct Comparison {
  ScalarOp relation;  // kEqual, kLess or kLessOrEqual.
  bool mirrored;      // Whether the inputs trade places.

  static constexpr std::string_view kMakes = "Unsqueeze";
  static bool Lower(Patch& patch) { return LowerAxisBroadcast(patch); }

  void Infer(Shapes& io) const {
    io.Out(0).type = DataType::kBool;
    InferBroadcast(io);
    const DataType type = io.CommonType();
    if (relation != ScalarOp::kEqual || (type != DataType::kBool && type != DataType::kString)) Numbers(type);
  }

  void Propagate(Shapes& io) const {
    PropagateElements(io, [&](std::span<const Dim> x) -> std::optional<Dim> {
      const Dim lead = mirrored ? x[0] - x[1] : x[1] - x[0];
      const bool above = (lead - 1).NonNegative(), below = (-1 - lead).NonNegative();
      if (relation == ScalarOp::kEqual ? lead == 0 : relation == ScalarOp::kLess ? above : lead.NonNegative()) return 1;
      if (relation == ScalarOp::kEqual  ? above || below
          : relation == ScalarOp::kLess ? (0 - lead).NonNegative()
                                        : below)
        return 0;
      return std::nullopt;
    });
  }

  ScalarStep AsScalar(const Node& /*node*/) const {
    return mirrored ? ScalarStep{{relation}, {1, 0}} : ScalarStep{{relation}};
  }

  void Run(Call& call) const {
    if (call.In(0).type() == DataType::kString) return CompareStrings(call);
    DispatchComputed(call.In(0).type(), [&]<class T> {
      MapElements(call, {{TypeOf<T>(), TypeOf<T>()}, DataType::kBool}, [&](const Stretch& stretch) {
        Compare(stretch.In<T>(mirrored ? 1 : 0), stretch.In<T>(mirrored ? 0 : 1), stretch.Out<bool>(), stretch.count);
      });
    });
  }

  // No type that is compared has the size of a boolean, so the output is never in the place of an input.
  template <class T>
  void Compare(const T* a, const T* b, bool* __restrict y, int64_t count) const {
    if (relation == ScalarOp::kEqual) {
      for (int64_t i = 0; i < count; ++i) y[i] = AreEqual(a[i], b[i]);
    } else if (relation == ScalarOp::kLess) {
      for (int64_t i = 0; i < count; ++i) y[i] = a[i] < b[i];
    } else {
      for (int64_t i = 0; i < count; ++i) y[i] = a[i] <= b[i];
    }
  }

  static void CompareStrings(Call& call) {
    const Tensor a = Spread(call, 0), b = Spread(call, 1);
    bool* y = call.Out(0).data<bool>();
    call.context().ParallelFor(a.size(), 20, [&](Chunk chunk) {
      for (int64_t i = chunk.begin; i < chunk.end; ++i) y[i] = a.data<std::string>()[i] == b.data<std::string>()[i];
    });
  }
};

void InferTestOfFloats(Shapes& io) {
  io.Out(0) = {DataType::kBool, io.In(0).shape};
  Floats(io.Type(0));
}

struct IsNaN {
  void Infer(Shapes& io) const { InferTestOfFloats(io); }

  ScalarStep AsScalar(const Node& /*node*/) const { return {{ScalarOp::kNotEqual}, {0, 0}}; }

  void Run(Call& call) const {
    Dispatch<float, double>(ComputedAs(call.In(0).type()),
                            [&]<class T> { MapEach<bool, T>(call, [](T x) { return std::isnan(x); }); });
  }
};

struct IsInf {
  float low, high;  // NaN, which equals nothing, for an infinity that is to be overlooked.

  explicit IsInf(const Attributes& attributes)
      : low(attributes.Flag("detect_negative", true) ? -INFINITY : NAN),
        high(attributes.Flag("detect_positive", true) ? INFINITY : NAN) {}

  void Infer(Shapes& io) const { InferTestOfFloats(io); }

  void Run(Call& call) const {
    Dispatch<float, double>(ComputedAs(call.In(0).type()), [&]<class T> {
      MapEach<bool, T>(call, [*this](T x) { return (x == low) | (x == high); });
    });
  }
};

// Moves the bits of any type of the size of `kWords` words.
template <class Word, int kWords = 1>
void Select(const Stretch& stretch) {
  const auto *condition = stretch.In<uint8_t>(0), *if_true = stretch.In<uint8_t>(1), *if_false = stretch.In<uint8_t>(2);
  auto* chosen = stretch.Out<uint8_t>();
  for (int64_t i = 0, count = stretch.count * kWords; i < count; ++i) {
    Word a, b;
    std::memcpy(&a, if_true + i * sizeof a, sizeof a);
    std::memcpy(&b, if_false + i * sizeof b, sizeof b);
    const Word result = b ^ ((a ^ b) & -static_cast<Word>(condition[i / kWords] != 0));
    std::memcpy(chosen + i * sizeof result, &result, sizeof result);
  }
}

struct Where {
  void Infer(Shapes& io) const {
    io.Out(0).type = io.CommonType(1, 2);
    InferBroadcast(io);
    Require(io.Type(0) == DataType::kBool, "the condition must hold booleans, got {}", io.In(0));
  }

  void Propagate(Shapes& io) const {
    PropagateElements(io, [](std::span<const Dim> x) {
      return x[0].known() ? std::optional(x[0].value() != 0 ? x[1] : x[2]) : std::nullopt;
    });
  }

  ScalarStep AsScalar(const Node& /*node*/) const { return {{ScalarOp::kSelect}, {1, 2, 0}}; }

  void Run(Call& call) const {
    const DataType type = call.In(1).type();
    if (type == DataType::kString) return SelectStrings(call);
    const size_t size = SizeOf(type);
    MapElements(call, {{DataType::kBool, type, type}, type},
                +(size == 1   ? Select<uint8_t>
                  : size == 2 ? Select<uint16_t>
                  : size == 4 ? Select<uint32_t>
                  : size == 8 ? Select<uint64_t>
                              : Select<uint64_t, 2>));
  }

  static void SelectStrings(Call& call) {
    const Tensor condition = Spread(call, 0), a = Spread(call, 1), b = Spread(call, 2);
    auto* y = call.Out(0).data<std::string>();
    call.context().ParallelFor(a.size(), 30, [&](Chunk chunk) {
      for (int64_t i = chunk.begin; i < chunk.end; ++i)
        AssignString(call.context(), y[i], (condition.raw()[i] != std::byte{} ? a : b).data<std::string>()[i]);
    });
  }
};

}  // namespace

Operators ComparisonOps() {
  static constexpr Traits kBinary = {.inputs = 2, .strided = Traits::kAllInputs};
  static constexpr Operator kOperators[] = {
      Define<Comparison, ScalarOp::kEqual, false>("Equal", kBinary),
      Define<Comparison, ScalarOp::kLess, false>("Less", kBinary),
      Define<Comparison, ScalarOp::kLess, true>("Greater", kBinary),
      Define<Comparison, ScalarOp::kLessOrEqual, false>("LessOrEqual", kBinary),
      Define<Comparison, ScalarOp::kLessOrEqual, true>("GreaterOrEqual", kBinary),
      Define<IsNaN>("IsNaN", {.strided = 1, .halves = Halves::kMoves}),
      Define<IsInf>("IsInf", {.strided = 1, .halves = Halves::kAsDeclared}),
      Define<Where>("Where", {.inputs = 3, .strided = Traits::kAllInputs}),
  };
  return kOperators;
}

}  // namespace ortolan
