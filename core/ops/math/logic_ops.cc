// Operators on booleans, and on the bits of integers.

#include <algorithm>
#include <functional>

#include "ops/math/elementwise.h"

namespace ortolan {
namespace {

// A type of fewer than 8 bits must keep the rest of its byte clear.
DataType WholeIntegers(DataType type) {
  Require(TraitsOf(Integers(type)).bits >= 8, "needs integers of at least 8 bits, got {}", type);
  return type;
}

template <class Function>
struct Logical {
  ScalarOp on_numbers;  // What gives the same result for the numbers 0 and 1.

  static constexpr std::string_view kMakes = "Unsqueeze";
  static bool Lower(Patch& patch) { return LowerAxisBroadcast(patch); }

  void Infer(Shapes& io) const {
    io.Out(0).type = Booleans(io.CommonType());
    InferBroadcast(io);
  }

  ScalarStep AsScalar(const Node& /*node*/) const { return {{on_numbers}}; }

  void Run(Call& call) const {
    MapEach<bool, bool, bool>(call, [](uint8_t a, uint8_t b) { return Function()(a != 0, b != 0); }, 0.15);
  }
};

struct Not {
  void Infer(Shapes& io) const {
    io.Out(0) = io.In(0);
    Booleans(io.Type(0));
  }

  ScalarStep AsScalar(const Node& /*node*/) const { return {{ScalarOp::kNot}}; }

  void Run(Call& call) const {
    MapEach<bool, bool>(call, [](uint8_t x) { return x == 0; }, 0.15);
  }
};

// Works on bytes, whatever the integers' size.
template <class Function>
struct Bitwise {
  static constexpr bool kUnary = std::is_invocable_v<Function, uint8_t>;

  void Infer(Shapes& io) const {
    io.Out(0).type = WholeIntegers(io.CommonType());
    InferBroadcast(io);
  }

  void Run(Call& call) const {
    const DataType type = call.In(0).type();
    MapElements(call, {{type, kUnary ? DataType::kUnknown : type}, type}, [&](const Stretch& stretch) {
      const uint8_t *first = stretch.In<uint8_t>(0), *last = first + stretch.count * SizeOf(type);
      if constexpr (kUnary) {
        std::transform(first, last, stretch.Out<uint8_t>(), Function());
      } else {
        std::transform(first, last, stretch.In<uint8_t>(1), stretch.Out<uint8_t>(), Function());
      }
    });
  }
};

struct BitShift {
  enum Direction : uint8_t { kLeft, kRight };

  Direction direction;

  explicit BitShift(const Attributes& attributes)
      : direction(attributes.Choice<Direction>("direction", attributes.String("direction"), {"LEFT", "RIGHT"})) {}

  void Infer(Shapes& io) const {
    io.Out(0).type = WholeIntegers(io.CommonType());
    InferBroadcast(io);
  }

  // Narrower integers are extended first and cut afterwards, which is right for any distance.
  void Run(Call& call) const {
    Dispatch<int32_t, int64_t, uint64_t>(ComputedAs(call.In(0).type()), [&]<class T> {
      MapEach<T, T, T>(
          call,
          [*this](T x, Wrapping<T> distance) -> T {
            if (distance >= 8 * sizeof(T)) return direction == kRight && x < T{} ? -1 : 0;
            return direction == kRight ? x >> distance : x << distance;
          },
          2);
    });
  }
};

}  // namespace

Operators LogicOps() {
  static constexpr Traits kBinary = {.inputs = 2, .strided = Traits::kAllInputs};
  static constexpr Operator kOperators[] = {
      Define<Logical<std::bit_and<bool>>, ScalarOp::kMin>("And", kBinary),
      Define<Logical<std::bit_or<bool>>, ScalarOp::kMax>("Or", kBinary),
      Define<Logical<std::bit_xor<bool>>, ScalarOp::kNotEqual>("Xor", kBinary),
      Define<Not>("Not", {.strided = 1}),
      Define<Bitwise<std::bit_and<>>>("BitwiseAnd", kBinary),
      Define<Bitwise<std::bit_or<>>>("BitwiseOr", kBinary),
      Define<Bitwise<std::bit_xor<>>>("BitwiseXor", kBinary),
      Define<Bitwise<std::bit_not<>>>("BitwiseNot", {.strided = 1}),
      Define<BitShift>("BitShift", kBinary),
  };
  return kOperators;
}

}  // namespace ortolan
