#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/elementwise/convert.h"
#include "ops/math/elementwise.h"
#include "ops/reduce/fold.h"
#include "ops/reduce/lines.h"

namespace ortolan {
namespace {

// Where a line holds a NaN, that is its extreme, as in NumPy.
template <class T>
bool Matches(T x, T extreme) {
  return (x == extreme) | std::isnan(x);
}

// Converts a tensor to T in short runs, which avoids a widened copy of the whole.
template <class T>
class RunReader {
 public:
  explicit RunReader(const Tensor& x) : type_(x.type()), data_(x.raw()) {}

  int64_t longest() const { return type_ == TypeOf<T>() ? kMaxElements : Lines::kWidth; }

  // The run is valid until the next call.
  const T* Read(int64_t first, int64_t count) {
    if (type_ == TypeOf<T>()) return reinterpret_cast<const T*>(data_) + first;
    ConvertRun(type_, data_ + first * SizeOf(type_), TypeOf<T>(), converted_, count);
    return converted_;
  }

 private:
  DataType type_;
  const std::byte* data_;
  T converted_[Lines::kWidth];
};

// Negative if there is none.
template <class T>
int64_t FindInRun(const T* x, int64_t length, T extreme, bool last) {
  // Whole blocks are ruled out with vector instructions, and the one that remains is searched without a branch.
  constexpr int64_t kBlock = 32;
  int64_t begin = 0, end = length;
  for (; end - begin > kBlock; last ? end -= kBlock : begin += kBlock) {
    const T* block = x + (last ? end - kBlock : begin);
    int found = 0;
    for (int64_t i = 0; i < kBlock; ++i) found |= Matches(block[i], extreme);
    if (found != 0) break;
  }
  const int64_t count = std::min(kBlock, end - begin), first = last ? end - count : begin;
  uint32_t matches = 0;
  for (int64_t i = 0; i < count; ++i) matches |= uint32_t{Matches(x[first + i], extreme)} << i;
  return matches == 0 ? -1 : first + (last ? std::bit_width(matches) - 1 : std::countr_zero(matches));
}

template <class T>
int64_t FindInLine(RunReader<T>& x, int64_t start, int64_t length, T extreme, bool last) {
  for (int64_t done = 0; done < length; done += x.longest()) {
    const int64_t count = std::min(x.longest(), length - done), first = last ? length - done - count : done;
    if (const int64_t at = FindInRun(x.Read(start + first, count), count, extreme, last); at >= 0) return first + at;
  }
  return 0;
}

template <class T>
void FindInLines(const Context& context, const Lines& lines, const Tensor& tensor, const T* extremes, bool last,
                 int64_t* places) {
  lines.ForEachBundle(context, 1, [&](Lines::Bundle bundle) {
    RunReader<T> x(tensor);
    const T* extreme = extremes + bundle.number;
    if (lines.inner == 1) {
      places[bundle.number] = FindInLine(x, bundle.first, lines.length, *extreme, last);
      return;
    }
    using Place = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
    Place found[Lines::kWidth];
    std::fill_n(found, bundle.width, 0);
    for (int64_t step = 0; step < lines.length; ++step) {
      const auto i = static_cast<Place>(last ? step : lines.length - 1 - step);
      const T* row = x.Read(bundle.first + i * lines.inner, bundle.width);
      for (int64_t j = 0; j < bundle.width; ++j) found[j] ^= (found[j] ^ i) & -Place{Matches(row[j], extreme[j])};
    }
    std::copy_n(found, bundle.width, places + bundle.number);
  });
}

struct ArgExtreme {
  Fold fold;
  int64_t axis;
  bool keeps_axis, last;

  ArgExtreme(const Attributes& attributes, Fold fold)
      : fold(fold),
        axis(attributes.Int("axis", 0)),
        keeps_axis(attributes.Flag("keepdims", true)),
        last(attributes.Flag("select_last_index")) {}

  void Infer(Shapes& io) const {
    io.Out(0).type = DataType::kInt64;
    Dims shape = io.Shape(0);
    Dim* along = &shape[NormalizeAxis(axis, io.Rank(0))];
    const Dim length = std::exchange(*along, 1), lines = Product(shape);
    Require(length != 0 || MayEqual(lines, 0), "axis {} of {} has no element to choose", axis, io.In(0));
    if (!keeps_axis) shape.erase(along);
    io.Out(0).shape = shape;
    Numbers(io.Type(0));
  }

  void Run(Call& call) const {
    const Context& context = call.context();
    Tensor x = call.In(0);
    const DataType compared = ComparedAs(x, axis);
    if (!x.DenseOrder()) x = Dense(context, x);
    const int64_t along = NormalizeAxis(axis, x.rank()), length = x.shape()[along];
    if (length == 1) return Zero(context, call.Out(0));
    // Short lines are searched side by side.
    if (length <= 32 && x.strides()[along] < 16) x = DenseInOrder(context, x, OrderWithFirst(along, x.rank()));
    const Lines lines{x.size() / (length * x.strides()[along]), length, x.strides()[along]};
    const Tensor extremes = Reduced(context, x, {along}, {fold, Reduction::kAsItIs, compared, compared});
    Tensor places = call.Temporary(DataType::kInt64, extremes.shape()).Strided(extremes.shape(), extremes.strides());
    DispatchComputed(
        compared, [&]<class T> { FindInLines(context, lines, x, extremes.data<T>(), last, places.data<int64_t>()); });
    call.Set(0, places.ViewAs(call.OutShape(0)));
  }
};

}  // namespace

Operators ArgOps() {
  static constexpr Operator kOperators[] = {
      Define<ArgExtreme, Fold::kMax>("ArgMax", {.strided = 1, .halves = Halves::kMoves}),
      Define<ArgExtreme, Fold::kMin>("ArgMin", {.strided = 1, .halves = Halves::kMoves}),
  };
  return kOperators;
}

}  // namespace ortolan
