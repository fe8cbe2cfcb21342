#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>

#include "base/threads/pacer.h"
#include "kernels/elementwise/convert.h"
#include "ops/math/elementwise.h"
#include "ops/reduce/lines.h"

namespace ortolan {
namespace {

constexpr int64_t kBlock = 256;

// Signed integers in the order of the numbers, with NaN above all. `flip` is -1 to reverse that, or 0.
template <class T, class Key>
void ToKeys(const std::byte* source, int64_t count, Key flip, Key* __restrict keys) {
  const auto key_of = [](T x) -> Key {
    if constexpr (std::is_floating_point_v<T>) {
      const Key bits = std::bit_cast<Key>(x), sign = bits >> (8 * sizeof(Key) - 1);
      const Key magnitude = bits & std::numeric_limits<Key>::max(), nan = -Key{std::isnan(x)};
      return (((magnitude ^ sign) - sign) & ~nan) | (std::numeric_limits<Key>::max() & nan);
    } else {
      return std::is_signed_v<T> ? x : x ^ std::numeric_limits<Key>::min();
    }
  };
  const auto* x = reinterpret_cast<const T*>(source);
  for (int64_t i = 0; i < count; ++i) keys[i] = key_of(x[i]) ^ flip;
}

// Finds the `k` lowest keys of a line. An Entry has the key in its high bits and the index below, which breaks ties.
template <class Key, class Entry>
class Selection {
 public:
  using Reader = void (*)(const std::byte*, int64_t, Key, Key*);

  static int64_t Room(int64_t k, int64_t length) { return std::min(length, 2 * k + 2 * kGroup); }

  Selection(Pacer& pacer, Entry* entries, int64_t k) : pacer_(pacer), entries_(entries), k_(k) {}

  // Keeps only keys below the k-th lowest so far, which soon rejects nearly all.
  void Offer(const Key* keys, int64_t first, int64_t count) {
    for (int64_t begin = 0; begin < count; begin += kGroup) {
      const int64_t end = std::min(count, begin + kGroup);
      if (bounded_ && end - begin == kGroup) {
        Key any = 0;
        for (int64_t i = 0; i < kGroup; ++i) any |= keys[begin + i] < bound_;
        if (any == 0) continue;
      }
      if (k_ <= kFew) {
        Insert(keys + begin, first + begin, end - begin);
      } else {
        Append(keys + begin, first + begin, end - begin);
      }
    }
  }

  void Finish() {
    if (k_ <= kFew) return;
    if (size_ > k_) Prune();
    std::sort(entries_, entries_ + k_, pacer_.Paced(std::less()));
  }

  int64_t Place(int64_t rank) const { return static_cast<std::make_unsigned_t<Key>>(entries_[rank]); }

 private:
  static constexpr int64_t kGroup = 32, kFew = 16;
  static constexpr int kShift = 8 * sizeof(Key);

  // Keeps the entries sorted.
  void Insert(const Key* keys, int64_t first, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      if (bounded_ && keys[i] >= bound_) continue;
      const Entry entry = Entry{keys[i]} << kShift | (first + i);
      int64_t slot = bounded_ ? k_ - 1 : size_++;
      for (; slot > 0 && entries_[slot - 1] > entry; --slot) entries_[slot] = entries_[slot - 1];
      entries_[slot] = entry;
      if (size_ == k_) Bound();
    }
  }

  // Takes linear time for any k and any order of the keys.
  void Append(const Key* keys, int64_t first, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      entries_[size_] = Entry{keys[i]} << kShift | (first + i);
      size_ += !bounded_ || keys[i] < bound_;
    }
    if (size_ >= 2 * k_) Prune();
  }

  void Prune() {
    std::nth_element(entries_, entries_ + k_ - 1, entries_ + size_, pacer_.Paced(std::less()));
    size_ = k_;
    Bound();
  }

  void Bound() {
    bound_ = static_cast<Key>(entries_[k_ - 1] >> kShift);
    bounded_ = true;
  }

  Pacer& pacer_;
  Entry* entries_;
  int64_t k_, size_ = 0;
  Key bound_ = 0;
  bool bounded_ = false;
};

struct TopK {
  int64_t axis;
  bool largest;

  explicit TopK(const Attributes& attributes)
      : axis(attributes.Int("axis", -1)), largest(attributes.Flag("largest", true)) {}

  static bool Lower(Patch& patch) { return patch.UpgradeAttributesToInputs(10, {"k"}); }

  void Infer(Shapes& io) const {
    io.Out(1).type = DataType::kInt64;
    io.Out(0).type = Numbers(io.Type(0));
    Dims shape = io.Shape(0);
    Dim& along = shape[NormalizeAxis(axis, io.Rank(0))];
    const Dim length = std::exchange(along, Dim::UnknownSize());
    io.Out(0).shape = io.Out(1).shape = shape;
    const Dims k = io.Contents(1);
    Require(k.size() == 1, "k must be a single value, got {}", k);
    Require(MayBeAtLeast(k[0], 0) && MayBeAtLeast(length, k[0]),
            "cannot take the top {} of the {} elements along axis {}", k[0], length, axis);
    along = k[0];
    io.Out(0).shape = io.Out(1).shape = shape;
  }

  void Run(Call& call) const {
    const Tensor& given = call.In(0);
    const Tensor x =
        DenseInOrder(call.context(), given, OrderWithLast(NormalizeAxis(axis, given.rank()), given.rank()));
    DispatchComputed(ComparedAs(x, axis), [&]<class T> {
      if constexpr (sizeof(T) == 4) {
        Select<int32_t, int64_t>(call, x, ToKeys<T, int32_t>);
      } else {
        Select<int64_t, __int128>(call, x, ToKeys<T, int64_t>);
      }
    });
  }

  template <class Key, class Entry>
  void Select(Call& call, const Tensor& x, typename Selection<Key, Entry>::Reader read) const {
    const Context& context = call.context();
    const int64_t along = NormalizeAxis(axis, x.rank()), length = x.shape()[along],
                  inner = x.SizeOfAxes(along + 1, x.rank());
    const int64_t k = call.OutShape(0)[along];
    Tensor values = x.type() == call.OutType(0) ? call.Out(0) : call.Temporary(x.type(), call.OutShape(0));
    Tensor indices = call.Out(1);  // Its only holder, if nobody reads it.
    auto* places = indices.data<int64_t>();
    const Scratch<Entry> entries(context, Selection<Key, Entry>::Room(k, length), context.threads());
    const DataType compared = ComparedAs(x, axis);
    const size_t size = SizeOf(x.type());
    const double cycles = static_cast<double>(length) + 100.0 * static_cast<double>(k);
    context.ParallelFor(x.size() / length, cycles, [&](Chunk chunk) {
      Pacer pacer(context);
      for (int64_t line = chunk.begin; line < chunk.end; ++line) {
        const std::byte* elements = x.raw() + line * length * size;
        Selection<Key, Entry> selection(pacer, entries.data(chunk.thread), k);
        for (int64_t first = 0; first < length; first += kBlock) {
          pacer.Spend(4 * kBlock);
          const int64_t count = std::min(kBlock, length - first);
          const std::byte* block = elements + first * size;
          alignas(Key) std::byte converted[kBlock * sizeof(Key)];
          if (x.type() != compared) ConvertRun(x.type(), std::exchange(block, converted), compared, converted, count);
          Key keys[kBlock];
          read(block, count, largest ? -1 : 0, keys);
          selection.Offer(keys, first, count);
        }
        selection.Finish();
        for (int64_t rank = 0, at = line / inner * k * inner + line % inner; rank < k; ++rank, at += inner) {
          pacer.Spend(100);
          places[at] = selection.Place(rank);
          std::memcpy(values.raw() + at * size, elements + places[at] * size, size);
        }
      }
    });
    if (x.type() != call.OutType(0)) ConvertInto(context, values, call.Out(0));
  }
};

}  // namespace

Operators TopKOps() {
  static constexpr Operator kOperators[] = {
      Define<TopK>("TopK", {.inputs = 2, .outputs = 2, .strided = 1, .halves = Halves::kMoves})};
  return kOperators;
}

}  // namespace ortolan
