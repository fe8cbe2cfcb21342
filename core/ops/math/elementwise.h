#pragma once

// The one loop behind every operator that works element by element.

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>

#include "kernels/elementwise/scalar_op.h"
#include "ops/common/family.h"

namespace ortolan {

inline constexpr size_t kMaxOperands = 3;
inline constexpr int64_t kStretchBytes = 8192;

// Consecutive elements of each operand, at most kStretchBytes of any. The output may be the very memory of an input.
struct Stretch {
  std::array<const void*, kMaxOperands> inputs;
  std::array<int64_t, kMaxOperands> steps;  // 1; or 0 to repeat one value, if the signature allows that.
  void* output;
  int64_t count;

  template <class T>
  const T* In(size_t input) const {
    return static_cast<const T*>(inputs[input]);
  }
  template <class T>
  T* Out() const {
    return static_cast<T*>(output);
  }
};

// What a loop's body reads and writes. Tensors of other types are converted on the way, a stretch at a time.
struct LoopSignature {
  std::array<DataType, kMaxOperands> inputs;  // As many as the body reads.
  DataType output;
  double cycles = 0.5;  // For each element.
  bool takes_steps = false;
};

using StretchBody = FunctionRef<void(const Stretch&)>;
using Operands = std::array<const Tensor*, kMaxOperands>;

// The inputs have any strides, and broadcast to `output`, which has no gaps. None holds strings.
void MapElements(const Context& context, const Operands& inputs, Tensor& output, const LoopSignature& signature,
                 StretchBody body);

// Makes a call's output. It reuses the memory of one of the first `inputs` if it can, and otherwise has the layout of
// the largest.
Tensor ElementwiseOutput(Call& call, size_t inputs);

// Maps a call's first inputs to an output that ElementwiseOutput makes.
void MapElements(Call& call, const LoopSignature& signature, StretchBody body);

// A caller's array of booleans may hold any byte, so loops read them as bytes.
template <class T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;

// The same for a function of single elements.
template <class Result, class... Arguments, class Function>
void MapEach(Call& call, Function function, double cycles = 0.5) {
  MapElements(call, {{TypeOf<Arguments>()...}, TypeOf<Result>(), cycles}, [&](const Stretch& shared) {
    // Copies, since the compiler must assume that a store of bytes changes anything it can reach.
    [stretch = shared, function]<size_t... kInput>(std::index_sequence<kInput...>) {
      for (int64_t i = 0; i < stretch.count; ++i) {
        stretch.Out<Result>()[i] = function(stretch.In<Stored<Arguments>>(kInput)[i]...);
      }
    }(std::index_sequence_for<Arguments...>());
  });
}

// The narrowest of float32, float64, int32, int64 and uint64 that holds every value of a number or a boolean.
DataType ComputedAs(DataType type);

template <class Body>
void DispatchComputed(DataType type, Body body) {
  Dispatch<float, int64_t, int32_t, double, uint64_t>(ComputedAs(type), body);
}

// The type in which arithmetic on a T wraps around, where that on a signed integer would be undefined.
template <class T>
using Wrapping = typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>, std::type_identity<T>>::type;

// For shape rules. Each returns the type if it is of that class, and throws otherwise.
DataType Numbers(DataType type);
DataType Floats(DataType type);
DataType Integers(DataType type);
DataType Booleans(DataType type);

// Gives the output the shape that all inputs broadcast to.
void InferBroadcast(Shapes& io);

// For Propagate: the output's elements from those of the inputs, where `element` gives every one.
void PropagateElements(Shapes& io, FunctionRef<std::optional<Dim>(std::span<const Dim>)> element);

// Before opset 7, the second input of a binary operator lined up with the first at the attribute "axis".
bool LowerAxisBroadcast(Patch& patch);

}  // namespace ortolan
