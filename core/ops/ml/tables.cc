#include "ops/ml/tables.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <optional>

#include "graph/weight_loader.h"
#include "onnx/attribute_lists.h"
#include "ops/common/sliced_weights.h"
#include "ops/common/strings.h"
#include "ops/common/tensors.h"

namespace ortolan {
namespace {

constexpr int64_t kLongestRun = 4096;

// Reads parts of a list of floats, and is quick if they come in order.
class FloatReader {
 public:
  FloatReader(Attributes attributes, std::string_view name) : attributes_(std::move(attributes)), name_(name) {}

  int64_t Count() {
    cursor_.emplace(attributes_, name_);
    while (!Next(INT64_MAX).empty()) continue;
    return place();
  }

  Tensor Read(const Context& context, int64_t first, int64_t count) {
    if (!cursor_ || place() > first) cursor_.emplace(attributes_, name_);
    Tensor floats(DataType::kFloat32, {count}, context.memory());
    for (int64_t at = place(); at < first + count; at = place()) {
      const std::vector<float> run = Next((at < first ? first : first + count) - at);
      Require(!run.empty(), "{} is not a list of floats alone", Quoted{name_});
      if (at >= first) std::ranges::copy(run, floats.data<float>() + (at - first));
    }
    return floats;
  }

 private:
  int64_t place() const { return static_cast<int64_t>(cursor_->taken()); }

  std::vector<float> Next(int64_t most) { return cursor_->Take(std::min(most, kLongestRun)).Floats(name_); }

  Attributes attributes_;
  std::string name_;
  std::optional<onnx::ListCursor> cursor_;
};

// A long list is deferred, so that it can be packed in pieces.
Tensor FloatsOf(const Context& context, const Attributes& attributes, std::string_view name) {
  const Tensor encoded = onnx::EncodedList(attributes, name);
  if (!encoded) return Tensor::Vector(attributes.Floats(name));
  const auto reader = std::make_shared<FloatReader>(attributes, name);
  return RearrangedInSlices(
      context, DataType::kFloat32, {reader->Count()}, 0, {"decode", nullptr, {encoded}},
      [reader](const Context& later, int64_t first, int64_t count) { return reader->Read(later, first, count); });
}

// No tensor if it is missing.
Tensor PlainList(const Attributes& attributes, std::string_view name) {
  const Attribute* attribute = attributes.Find(name);
  if (attribute == nullptr) return {};
  if (const auto* tensor = std::get_if<Tensor>(&attribute->data)) return Reshaped(Context(), *tensor, {tensor->size()});
  if (const auto* integers = std::get_if<std::vector<int64_t>>(&attribute->data)) return Tensor::Vector(*integers);
  if (const auto* floats = std::get_if<std::vector<float>>(&attribute->data)) return Tensor::Vector(*floats);
  return Tensor::Vector(attributes.Strings(name));
}

// It is counted first, so that it is never in memory twice.
Tensor DecodedList(const Attributes& attributes, std::string_view name) {
  onnx::ListCursor counter(attributes, name), cursor(attributes, name);
  while (counter.Take(kLongestRun).Has(name)) continue;
  const auto size = static_cast<int64_t>(counter.taken());
  Tensor list;
  for (int64_t first = 0; first < size; first += kLongestRun) {
    const Tensor run = PlainList(cursor.Take(kLongestRun), name);
    if (!list) list = Tensor(run.type(), {size});
    Require(run.type() == list.type() && run.size() == std::min(kLongestRun, size - first),
            "{} mixes items of several types", Quoted{name});
    Copy(Context(), run, list.Sliced(0, first, run.size()));
  }
  return list;
}

}  // namespace

void RequireNumbers(const Shapes& io, size_t input) {
  Require(IsNumber(io.Type(input)), "needs numbers, got {}", io.In(input));
}

TableShape ShapeOfTable(const Shapes& io) {
  RequireNumbers(io);
  const Dims& shape = io.Shape(0);
  Require(shape.size() == 1 || shape.size() == 2, "needs one row of features or a matrix of them, got {}", io.In(0));
  return {shape.size() == 1 ? 1 : shape[0], shape.back()};
}

Dim RowsOfTable(const Shapes& io, int64_t features) {
  const TableShape table = ShapeOfTable(io);
  Require(MayEqual(table.features, features), "needs {} features in each row, got {}", features, io.In(0));
  return table.rows;
}

Tensor AsTable(const Context& context, const Tensor& x, DataType type) {
  return Converted(context, x.rank() == 1 ? x.ViewAs({1, x.size()}) : x, type);
}

Tensor FirstList(const Attributes& attributes, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    Tensor list = onnx::EncodedList(attributes, name) ? DecodedList(attributes, name) : PlainList(attributes, name);
    if (list.size() > 0) return list;
  }
  return {};
}

Tensor ListOf(const Attributes& attributes, std::string_view name, DataType type) {
  const Tensor list = FirstList(attributes, {name});
  Require(!list || list.type() == type, "the attribute {} must be a list of {}", Quoted{name}, type);
  return list ? list : Tensor(type, {0});
}

Tensor DerivedFromList(const Attributes& attributes, std::string_view name, std::string_view step,
                       FunctionRef<Tensor(const Context&, const Tensor& list)> make) {
  return DerivedFromAttributes(Format("{} {}", step, name), attributes, [&](const Context& context) {
    return make(context, FloatsOf(context, attributes, name));
  });
}

void TakeItems(const Context& context, const Tensor& items, const int64_t* indices, Tensor y) {
  const size_t size = SizeOf(items.type());
  const std::byte* from = items.raw();
  std::byte* to = y.raw();
  context.ParallelFor(y.size(), items.type() == DataType::kString ? 20 : 1, [&](Chunk chunk) {
    if (items.type() == DataType::kString) {
      for (int64_t i = chunk.begin; i < chunk.end; ++i)
        AssignString(context, y.data<std::string>()[i], items.data<std::string>()[indices[i]]);
    } else if (size == 8) {
      for (int64_t i = chunk.begin; i < chunk.end; ++i) std::memcpy(to + i * 8, from + indices[i] * 8, 8);
    } else {
      for (int64_t i = chunk.begin; i < chunk.end; ++i) std::memcpy(to + i * size, from + indices[i] * size, size);
    }
  });
}

}  // namespace ortolan
