#include <algorithm>
#include <numeric>
#include <vector>

#include "base/from_chars.h"
#include "ops/common/family.h"
#include "ops/ml/dictionary.h"
#include "ops/ml/scores.h"
#include "ops/ml/tables.h"

namespace ortolan {
namespace {

// The places of strings or int64s in rising order, which is that of onnxruntime's maps. Of equal keys the last stays.
std::vector<int64_t> MapOrder(const Tensor& keys) {
  const auto before = [&](int64_t a, int64_t b) {
    if (keys.type() == DataType::kString) return keys.data<std::string>()[a] < keys.data<std::string>()[b];
    return keys.data<int64_t>()[a] < keys.data<int64_t>()[b];
  };
  std::vector<int64_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return a > b ? !before(b, a) : before(a, b); });
  order.erase(std::unique(order.begin(), order.end(), [&](int64_t a, int64_t b) { return !before(a, b); }),
              order.end());
  return order;
}

// Puts the values of a map at their places in a row of `fill`. Places past its end are dropped.
Tensor Scattered(const Context& context, const Tensor& values, const Tensor& places, const Tensor& fill, Tensor row) {
  Tensor padded(values.type(), {values.size() + 1}, context.memory());
  Copy(context, values, padded.Sliced(0, 0, values.size()));
  Copy(context, fill, padded.Sliced(0, values.size(), 1));
  const Scratch<int64_t> sources(context, row.size());
  std::fill_n(sources.data(), row.size(), values.size());
  for (int64_t i = 0; i < places.size(); ++i) {
    const int64_t place = places.data<int64_t>()[i];
    Require(place >= 0, "the key {} is negative, so it is no place in a row", place);
    if (place < row.size()) sources.data()[place] = i;
  }
  TakeItems(context, padded, sources.data(), row);
  return row;
}

struct ZipMap {
  int64_t classes;
  std::vector<int64_t> order;
  Tensor keys;

  explicit ZipMap(const Attributes& attributes) {
    const ClassLabels labels(attributes);
    classes = labels.size();
    order = MapOrder(labels.tensor());
    keys = Tensor(labels.type(), {std::ssize(order)});
    TakeItems(Context(), labels.tensor(), order.data(), keys);
  }

  void Infer(Shapes& io) const { RowsOfTable(io, classes); }

  void Run(Call& call) const {
    const Tensor& input = call.In(0);
    Require((input.rank() == 1 || input.rank() == 2) && input.dim(-1) == classes,
            "needs {} features in each row, got {}", classes, input);
    const Tensor x = AsTable(call.context(), input);
    const int64_t rows = x.dim(0), size = keys.size();
    Tensor values(DataType::kFloat32, {rows, size});
    call.context().ParallelFor(rows, static_cast<double>(size), [&](Chunk chunk) {
      const float* from = x.data<float>() + chunk.begin * classes;
      float* to = values.data<float>() + chunk.begin * size;
      for (int64_t row = chunk.begin; row < chunk.end; ++row, from += classes) {
        for (const int64_t column : order) *to++ = from[column];
      }
    });
    call.Set(0, Value::Table(keys, std::move(values)));
  }
};

struct DictVectorizer {
  Dictionary vocabulary;

  explicit DictVectorizer(const Attributes& attributes)
      : vocabulary(FirstList(attributes, {"string_vocabulary", "int64_vocabulary"})) {}

  void Infer(Shapes& io) const { io.Out(0).shape = {1, vocabulary.size()}; }

  void Run(Call& call) const {
    const Context& context = call.context();
    const Tensor& values = call.InValue(0).mapped();
    const Tensor zero = call.Temporary(values.type(), {});
    Zero(context, zero);
    const Tensor places = vocabulary.Find(context, call.InValue(0).keys());
    call.Set(0, Scattered(context, values, places, zero, Tensor(values.type(), {1, vocabulary.size()})));
  }
};

struct CastMap {
  enum class Form : uint8_t { kDense, kSparse };

  DataType type;
  Form form;
  int64_t size;

  explicit CastMap(const Attributes& attributes)
      : form(attributes.Choice<Form>("map_form", "DENSE", {"DENSE", "SPARSE"})), size(attributes.Int("max_map", 1)) {
    constexpr DataType kTypes[] = {DataType::kFloat32, DataType::kString, DataType::kInt64};
    type = kTypes[attributes.Choice<int>("cast_to", "TO_FLOAT", {"TO_FLOAT", "TO_STRING", "TO_INT64"})];
    Require(form == Form::kDense || size > 0, "\"max_map\" is {}, but must be positive", size);
  }

  void Infer(Shapes& io) const { io.Out(0) = {type, Dims{1, form == Form::kDense ? Dim::UnknownSize() : size}}; }

  // Numbers are written with six decimals, as onnxruntime does.
  Tensor Cast(const Context& context, const Tensor& values) const {
    if ((values.type() == DataType::kString) == (type == DataType::kString)) return Converted(context, values, type);
    Tensor result(type, values.shape(), context.memory());
    if (type == DataType::kString) {
      std::string* text = result.data<std::string>();
      for (const double number : ToDoubles(values)) {
        char digits[320];
        text++->assign(digits, std::to_chars(digits, std::end(digits), number, std::chars_format::fixed, 6).ptr);
      }
      return result;
    }
    Dispatch<float, int64_t>(type, [&]<class T> {
      T* number = result.data<T>();
      for (const std::string_view text : values.values<std::string>()) {
        const char* start = text.data() + std::min(text.find_first_not_of(" +"), text.size());
        Require(FromChars(start, text.data() + text.size(), *number++).ec == std::errc(), "cannot read {} as {}",
                Quoted{text}, type);
      }
    });
    return result;
  }

  void Run(Call& call) const {
    const Context& context = call.context();
    const Tensor keys = Converted(context, call.InValue(0).keys(), DataType::kInt64);
    const Tensor values = Cast(context, call.InValue(0).mapped());
    if (form == Form::kSparse) {
      const Tensor zero = type == DataType::kString ? Tensor::Scalar(std::string("0.f")) : ScalarOfType(type, 0);
      return call.Set(0, Scattered(context, values, keys, zero, Tensor(type, {1, size})));
    }
    const std::vector<int64_t> order = MapOrder(keys);
    const Tensor row(type, {1, std::ssize(order)});
    TakeItems(context, values, order.data(), row);
    call.Set(0, row);
  }
};

}  // namespace

Operators MapOps() {
  static constexpr Operator kOperators[] = {
      Define<ZipMap>("ai.onnx.ml:ZipMap", {.dynamic = true}),
      Define<DictVectorizer>("ai.onnx.ml:DictVectorizer", {.dynamic = true}),
      Define<CastMap>("ai.onnx.ml:CastMap", {.dynamic = true}),
  };
  return kOperators;
}

}  // namespace ortolan
