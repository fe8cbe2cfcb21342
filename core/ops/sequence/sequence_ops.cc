// Sequences share their items, so none of these copies a tensor unless it joins several.

#include <algorithm>

#include "base/memory/memory_guard.h"
#include "ops/common/family.h"
#include "ops/index/locators.h"
#include "ops/shape/layout.h"

namespace ortolan {
namespace {

// At load, all that is known of a sequence is the type of its items.
template <size_t kInput>
struct TakesItems {
  void Infer(Shapes& io) const { io.Out(0).item_type = io.In(kInput).type; }
};

struct GivesItems {
  void Infer(Shapes& io) const { io.Out(0).type = io.In(0).item_type; }
};

void RequireItemFor(const std::vector<Value>& items, const Tensor& item) {
  if (items.empty()) return;
  const DataType type = items.front().tensor().type();
  Require(item.type() == type, "a sequence of {} cannot hold {}", type, item);
}

struct SequenceEmpty {
  DataType type;

  explicit SequenceEmpty(const Attributes& attributes) : type(attributes.Type("dtype", DataType::kFloat32)) {}

  void Infer(Shapes& io) const { io.Out(0).item_type = type; }
  void Run(Call& call) const { call.Set(0, Value::Sequence({})); }
};

struct SequenceConstruct : TakesItems<0> {
  void Run(Call& call) const {
    std::vector<Value> items;
    for (size_t input = 0; input < call.InputCount(); ++input) {
      RequireItemFor(items, call.In(input));
      items.push_back(call.Take(input));
    }
    call.Set(0, Value::Sequence(std::move(items)));
  }
};

struct SequenceLength {
  void Infer(Shapes& io) const { io.Out(0) = {DataType::kInt64, Dims()}; }
  void Run(Call& call) const { call.Set(0, Tensor::Scalar<int64_t>(std::ssize(call.InValue(0).items()))); }
};

struct SequenceAt : GivesItems {
  void Run(Call& call) const {
    const std::vector<Value>& items = call.InValue(0).items();
    call.Set(0, items[Position(ToInteger(call.In(1)), std::ssize(items), call.Name(0))]);
  }
};

struct SequenceInsert : TakesItems<1> {
  void Run(Call& call) const {
    const int64_t size = std::ssize(call.InValue(0).items());
    const int64_t index = call.Has(2) ? ToInteger(call.In(2)) : size;
    Require(index >= -size && index <= size, "position {} is outside {}..{} of {}", index, -size, size, call.Name(0));
    RequireItemFor(call.InValue(0).items(), call.In(1));
    Value sequence = call.Take(0);
    std::vector<Value>& items = sequence.mutable_items();
    items.insert(items.begin() + (index < 0 ? index + size : index), call.Take(1));
    call.Set(0, std::move(sequence));
  }
};

struct SequenceErase {
  void Infer(Shapes& io) const { io.Out(0).item_type = io.In(0).item_type; }
  void Run(Call& call) const {
    const int64_t size = std::ssize(call.InValue(0).items());
    const int64_t position = Position(call.Has(1) ? ToInteger(call.In(1)) : -1, size, call.Name(0));
    Value sequence = call.Take(0);
    std::vector<Value>& items = sequence.mutable_items();
    items.erase(items.begin() + position);
    call.Set(0, std::move(sequence));
  }
};

struct SplitToSequence : TakesItems<0> {
  // The views themselves take memory, and an empty or broadcast tensor can be split into any number of them.
  static constexpr int64_t kMostParts = 1 << 22;

  int64_t axis;
  bool keep_axis;

  explicit SplitToSequence(const Attributes& attributes)
      : axis(attributes.Int("axis", 0)), keep_axis(attributes.Flag("keepdims", true)) {}

  static std::vector<int64_t> Sizes(const Call& call, int64_t whole) {
    const bool listed = call.Has(1) && call.In(1).rank() > 0;
    const int64_t size = call.Has(1) && !listed ? ToInteger(call.In(1)) : 1;
    Require(size > 0, "the size of a part must be positive, got {}", size);
    const int64_t count = listed ? call.In(1).size() : CeilDivide(whole, size);
    Require(count <= kMostParts, "{} parts exceed the limit of {}", count, kMostParts);
    if (listed) return ToIntegers(call.In(1));
    std::vector<int64_t> sizes(count, size);
    if (whole % size != 0) sizes.back() = whole % size;
    return sizes;
  }

  void Run(Call& call) const {
    const Tensor& x = call.In(0);
    const int64_t along = NormalizeAxis(axis, x.rank()), whole = x.dim(along);
    const std::vector<int64_t> sizes = Sizes(call, whole);
    const auto require = [&](bool fits) { Require(fits, "cannot split axis {} of {} into sizes {}", axis, x, sizes); };
    std::vector<Value> items;
    ClaimMemory(sizes.size() * sizeof(Value));
    items.reserve(sizes.size());
    int64_t start = 0;
    for (const int64_t size : sizes) {
      call.context().CheckStop();
      require(size >= 0 && size <= whole - start);
      items.emplace_back(keep_axis || call.Has(1) ? x.Sliced(along, start, size) : Selected(x, along, start));
      start += size;
    }
    require(start == whole);
    call.Set(0, Value::Sequence(std::move(items)));
  }
};

struct ConcatFromSequence : GivesItems {
  int64_t axis;
  bool new_axis;

  explicit ConcatFromSequence(const Attributes& attributes)
      : axis(attributes.Int("axis")), new_axis(attributes.Flag("new_axis")) {}

  void Run(Call& call) const {
    const std::vector<Value>& items = call.InValue(0).items();
    Require(!items.empty(), "cannot join the empty sequence {}", call.Name(0));
    ClaimMemory(items.size() * sizeof(Tensor));
    std::vector<Tensor> stacked(new_axis ? items.size() : 0);
    std::vector<const Tensor*> parts;
    for (size_t i = 0; i < items.size(); ++i) {
      parts.push_back(new_axis ? &(stacked[i] = WithNewAxis(items[i].tensor(), axis)) : &items[i].tensor());
    }
    const int64_t rank = parts.front()->rank(), along = NormalizeAxis(axis, rank);
    // As in Concat, a part of length 0 may have any other sizes.
    const auto counts = [&](const Tensor* part) { return part->rank() != rank || part->dim(along) > 0; };
    const size_t leader = (std::ranges::find_if(parts, counts) - parts.begin()) % parts.size();
    Shape shape = parts[leader]->shape();
    int64_t total = 0;
    for (size_t i = 0; i < items.size(); ++i) {
      if (!counts(parts[i])) continue;
      Require(parts[i]->rank() == rank, "cannot join {} and {} along axis {}", items.front(), items[i], axis);
      shape[along] = parts[i]->dim(along);
      Require(parts[i]->shape() == shape, "cannot join {} and {} along axis {}", items[leader], items[i], axis);
      total = CheckedAdd(total, shape[along]);
    }
    shape[along] = total;
    const Tensor whole(parts.front()->type(), shape, SharedOrder(parts), call.context().memory());
    Concatenate(call.context(), parts, along, whole);
    call.Set(0, whole);
  }
};

struct Optional {
  void Infer(Shapes& io) const {
    if (io.Has(0)) io.Out(0) = io.In(0);
  }
  void Run(Call& call) const { call.Set(0, call.Has(0) ? call.Take(0) : Value()); }
};

struct OptionalHasElement {
  void Infer(Shapes& io) const { io.Out(0) = {DataType::kBool, Dims()}; }
  void Run(Call& call) const {
    call.Set(0, Tensor::Scalar(call.Has(0) && call.InValue(0).kind() != Value::Kind::kNone));
  }
};

struct OptionalGetElement {
  void Infer(Shapes& io) const { io.Out(0) = io.In(0); }
  void Run(Call& call) const {
    Require(call.InValue(0).kind() != Value::Kind::kNone, "the optional {} has no value", call.Name(0));
    call.Set(0, call.Take(0));
  }
};

}  // namespace

Operators SequenceOps() {
  static constexpr Operator kOperators[] = {
      Define<SequenceEmpty>("SequenceEmpty", {.inputs = 0, .dynamic = true}),
      Define<SequenceConstruct>("SequenceConstruct",
                                {.inputs = {1, Arity::kAny}, .strided = Traits::kAllInputs, .dynamic = true}),
      Define<SequenceLength>("SequenceLength", {.dynamic = true}),
      Define<SequenceAt>("SequenceAt", {.inputs = 2, .dynamic = true}),
      Define<SequenceInsert>("SequenceInsert", {.inputs = {2, 3}, .strided = 0b10, .dynamic = true}),
      Define<SequenceErase>("SequenceErase", {.inputs = {1, 2}, .dynamic = true}),
      Define<SplitToSequence>("SplitToSequence", {.inputs = {1, 2}, .strided = 1, .dynamic = true}),
      Define<ConcatFromSequence>("ConcatFromSequence", {.dynamic = true}),
      Define<Optional>("Optional", {.inputs = {0, 1}, .strided = 1, .view = true, .dynamic = true}),
      Define<OptionalHasElement>("OptionalHasElement", {.inputs = {0, 1}, .strided = 1, .dynamic = true}),
      Define<OptionalGetElement>("OptionalGetElement", {.strided = 1, .view = true, .dynamic = true}),
  };
  return kOperators;
}

}  // namespace ortolan
