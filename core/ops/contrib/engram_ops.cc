// An Engram layer looks up embeddings by hashes of each token's n-grams, and gates them by the hidden state.

#include <algorithm>

#include "base/threads/pacer.h"
#include "ops/common/family.h"
#include "ops/contrib/formulas.h"
#include "ops/nn/images.h"

namespace ortolan {
namespace contrib {
namespace {

bool LowerEngramGate(Patch& patch) {
  enum Input : uint8_t { kKey, kQuery, kValue, kKeyScale, kQueryScale, kResultScale };
  RequireRank(patch.In(kKey), 4, "key", "[batch, length, streams, features]");
  RequireRank(patch.In(kQuery), 4, "query", "[batch, length, streams, features]");
  RequireRank(patch.In(kValue), 3, "value", "[batch, length, features]");
  const auto wide = [&](Input input) { return CastTo(patch.In(input), DataType::kFloat32); };
  const auto narrow = [&](Wire y) { return patch.Op("CastLike", {y, patch.In(kKey)}); };
  const auto normalized = [&](Wire x, Input scale) {
    const Wire mean_square = patch.Op("ReduceMean", {x * x, patch.Ints({-1})});
    return x / patch.Op("Sqrt", {mean_square + patch.attributes().Float("epsilon", 1e-5F)}) * wide(scale);
  };
  const Wire products = normalized(wide(kKey), kKeyScale) * normalized(wide(kQuery), kQueryScale);
  const Wire features = CastTo(SizesOf(patch.In(kKey), -1), DataType::kFloat32);
  const Wire dot = patch.Op("ReduceSum", {products, patch.Ints({-1})}) / patch.Op("Sqrt", {features});
  const Wire root = patch.Op("Sqrt", {patch.Op("Max", {patch.Op("Abs", {dot}), patch.Scalar(1e-6, dot)})});
  const Wire gated = patch.Op("Sigmoid", {patch.Op("Sign", {dot}) * root}) * Unsqueeze(wide(kValue), 2);
  return patch.Replace({narrow(gated), patch.Wants(1) ? narrow(normalized(gated, kResultScale)) : Wire()});
}

// NGramHashMapping takes ids [batch, length]. Its packed form takes all sequences end to end, with their bounds as an
// input, and can also carry segments from call to call and give the state after each of the first few tokens.
class NGramHash {
 public:
  NGramHash(const Attributes& attributes, bool packed)
      : packed_(packed),
        order_(attributes.Int("max_ngram_size")),
        heads_(attributes.Int("n_head_per_ngram")),
        pad_(attributes.Int("pad_id")),
        capacity_(attributes.Int("state_update_capacity", 0)),
        resets_on_eos_(attributes.Flag("reset_on_eos")) {
    Require(order_ >= 2, "max_ngram_size must be at least 2, got {}", order_);
    Require(heads_ >= 1, "n_head_per_ngram must be positive, got {}", heads_);
    Require(capacity_ >= 0 && capacity_ <= 8, "state_update_capacity must be from 0 to 8, got {}", capacity_);
  }

  void Infer(Shapes& io) const {
    const DataType type = io.Type(kIds);
    for (const Output output : {kHashes, kPresent, kStates}) io.Out(output).type = type;
    io.Out(kPresentSegments).type = DataType::kInt32;
    Require(type == DataType::kInt32 || type == DataType::kInt64, "input_ids must be int32 or int64, got {}", type);
    for (const Input input : {kMultipliers, kModuli, kPast, kOffsets, kEos}) RequireType(io, input, type);
    for (const Input input : {kBounds, kSegments, kPastSegments, kCaptures}) RequireType(io, input, DataType::kInt32);

    const Dims& ids = io.Shape(kIds, packed_ ? 1 : 2);
    const Dim batch = packed_ ? io.Shape(kBounds, 1)[0] - 1 : ids[0], width = Dim(order_ - 1) * heads_;
    const Dims history = {batch, order_ - 1};
    Require(MayBeAtLeast(batch, 0), "cumulative_sequence_length cannot be empty");
    Require(MayBeAtLeast(io.Shape(kMultipliers, 1)[0], order_), "needs {} multipliers, got {}", order_,
            io.In(kMultipliers));
    RequireShape(io, kModuli, "vocab_sizes", {width});
    RequireShape(io, Place(kOffsets), "head_offsets", {width});
    RequireShape(io, Place(kPast), "past_ids", history);
    RequireShape(io, Place(kSegments), "segment_ids", ids);
    RequireShape(io, Place(kPastSegments), "past_segment_ids", history);
    RequireShape(io, Place(kCaptures), "capture_count", {batch});
    Require(io.Has(Place(kCaptures)) == (capacity_ > 0),
            "takes capture_count just if state_update_capacity is positive");
    Require(io.Has(Place(kSegments)) || !(io.Has(Place(kPastSegments)) || io.Wants(kPresentSegments)),
            "past_segment_ids and present_segment_ids need segment_ids");
    Dims hashes = ids;
    hashes.push_back(width);
    io.Out(kHashes).shape = hashes;
    io.Out(kPresent).shape = io.Out(kPresentSegments).shape = history;
    io.Out(kStates).shape = Dims{batch, capacity_, order_ - 1};
  }

  void Run(Call& call) const {
    Dispatch<int32_t, int64_t>(call.In(kIds).type(), [&]<class T> { RunAs<T>(call); });
  }

 private:
  // As the packed form numbers them.
  enum Input : uint8_t {
    kIds,
    kMultipliers,
    kModuli,
    kBounds,
    kPast,
    kOffsets,
    kEos,
    kSegments,
    kPastSegments,
    kCaptures
  };
  enum Output : uint8_t { kHashes, kPresent, kPresentSegments, kStates };

  // One sequence, after the order - 1 tokens that came before it.
  template <class T>
  struct Window {
    std::vector<T> ids;
    std::vector<int32_t> segments;
  };

  // The other form has no bounds, so its later inputs come one place earlier.
  size_t Place(Input input) const {
    if (packed_ || input < kBounds) return input;
    return input == kBounds ? SIZE_MAX : input - 1U;
  }

  void RequireType(const Shapes& io, Input input, DataType type) const {
    const size_t place = Place(input);
    if (io.Has(place)) Require(io.Type(place) == type, "input {} must be {}, got {}", place, type, io.Type(place));
  }

  template <class T>
  const T* Given(const Call& call, Input input) const {
    return call.Has(Place(input)) ? call.In(Place(input)).template data<T>() : nullptr;
  }

  static void CheckBounds(const Call& call) {
    const std::span<const int32_t> bounds = call.In(kBounds).values<int32_t>();
    const int64_t tokens = call.In(kIds).size();
    Require(bounds.front() == 0 && bounds.back() == tokens && std::ranges::is_sorted(bounds),
            "cumulative_sequence_length must rise from 0 to the number of tokens, {}", tokens);
  }

  // Where a sequence starts among all the tokens.
  int64_t StartOf(const Call& call, int64_t row) const {
    return packed_ ? call.In(kBounds).data<int32_t>()[row] : row * call.In(kIds).dim(1);
  }

  template <class T>
  Window<T> WindowOf(const Call& call, int64_t row, int64_t begin, int64_t end, T filler) const {
    const int64_t history = order_ - 1;
    Window<T> window{std::vector<T>(history, filler), std::vector<int32_t>(history + end - begin)};
    const T* ids = call.In(kIds).data<T>();
    window.ids.insert(window.ids.end(), ids + begin, ids + end);
    if (const T* past = Given<T>(call, kPast)) std::copy_n(past + row * history, history, window.ids.begin());
    if (const auto* segments = Given<int32_t>(call, kSegments); segments != nullptr && begin < end) {
      std::fill_n(window.segments.begin(), history, segments[begin]);
      std::copy(segments + begin, segments + end, window.segments.begin() + history);
    }
    if (const auto* past = Given<int32_t>(call, kPastSegments))
      std::copy_n(past + row * history, history, window.segments.begin());
    return window;
  }

  // Hashes the n-grams that end at one place of a window. Those that reach past a reset have the filler there.
  template <class T>
  void HashToken(const Call& call, const Window<T>& window, int64_t place, T filler, T* hashes) const {
    using Bits = std::make_unsigned_t<T>;
    const T *multipliers = Given<T>(call, kMultipliers), *moduli = Given<T>(call, kModuli),
            *offsets = Given<T>(call, kOffsets);
    const bool eos_resets = resets_on_eos_ && call.Has(Place(kEos));
    Bits mix = static_cast<Bits>(window.ids[place]) * static_cast<Bits>(multipliers[0]);
    bool is_reset = false;
    for (int64_t back = 1, head = 0; back < order_; ++back) {
      const T id = window.ids[place - back];
      is_reset |= window.segments[place - back] != window.segments[place] || (eos_resets && id == filler);
      mix ^= static_cast<Bits>(is_reset ? filler : id) * static_cast<Bits>(multipliers[back]);
      for (; head < back * heads_; ++head) {
        const T remainder = static_cast<T>(mix) % moduli[head],
                hash = remainder < 0 ? remainder + moduli[head] : remainder;
        hashes[head] =
            static_cast<T>(static_cast<Bits>(hash) + static_cast<Bits>(offsets != nullptr ? offsets[head] : 0));
      }
    }
  }

  template <class T>
  void RunAs(Call& call) const {
    const int64_t history = order_ - 1, width = history * heads_;
    for (const T modulus : call.In(kModuli).values<T>())
      Require(modulus > 0, "vocab_sizes must be positive, got {}", modulus);
    if (packed_) CheckBounds(call);
    const int64_t batch = packed_ ? call.In(kBounds).size() - 1 : call.In(kIds).dim(0);
    const auto filler = static_cast<T>(call.Has(Place(kEos)) ? ToInteger(call.In(Place(kEos))) : pad_);
    const auto wanted = [&](Output output) { return call.Wants(output) ? call.Out(output) : Tensor(); };
    Tensor hashes = wanted(kHashes), present = wanted(kPresent), segments = wanted(kPresentSegments),
           states = wanted(kStates);
    if (states) std::ranges::fill(states.values<T>(), static_cast<T>(pad_));

    Pacer pacer(call.context());
    for (int64_t row = 0; row < batch; ++row) {
      const int64_t begin = StartOf(call, row), length = StartOf(call, row + 1) - begin;
      const Window<T> window = WindowOf<T>(call, row, begin, begin + length, filler);
      pacer.Spend(100 + history);
      for (int64_t token = 0; hashes && token < length; ++token) {
        pacer.Spend(30 * width);
        HashToken(call, window, history + token, filler, hashes.data<T>() + (begin + token) * width);
      }
      if (present) std::copy_n(&window.ids[length], history, present.data<T>() + row * history);
      if (segments) std::copy_n(&window.segments[length], history, segments.data<int32_t>() + row * history);
      if (!states || capacity_ == 0) continue;
      const int64_t captures = std::min({int64_t{Given<int32_t>(call, kCaptures)[row]}, length, capacity_});
      for (int64_t i = 0; i < captures; ++i) {
        std::copy_n(&window.ids[i + 1], history, states.data<T>() + (row * capacity_ + i) * history);
      }
    }
  }

  bool packed_;
  int64_t order_, heads_, pad_, capacity_;
  bool resets_on_eos_;
};

}  // namespace
}  // namespace contrib

Operators EngramOps() {
  static constexpr Operator kOperators[] = {
      Decompose("com.microsoft:EngramGate", contrib::LowerEngramGate,
                "Abs Add Cast CastLike Div Max Mul ReduceMean ReduceSum Shape Sigmoid Sign Sqrt Unsqueeze"),
      Define<contrib::NGramHash, false>("com.microsoft:NGramHashMapping", {.inputs = {3, 7}, .outputs = {1, 2}}),
      Define<contrib::NGramHash, true>("com.microsoft:VarlenNGramHashMapping", {.inputs = {4, 10}, .outputs = {1, 4}}),
  };
  return kOperators;
}

}  // namespace ortolan
