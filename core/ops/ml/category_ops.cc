#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>
#include <vector>

#include "onnx/attribute_lists.h"
#include "ops/common/family.h"
#include "ops/ml/dictionary.h"
#include "ops/ml/tables.h"

namespace ortolan {
namespace {

Tensor DefaultOfType(const Attributes& attributes, DataType type) {
  if (const Tensor given = FirstList(attributes, {"default_tensor"})) {
    Require(given.size() == 1 && given.type() == type, "needs one {} as its default, got {}", type, given);
    return given;
  }
  if (type == DataType::kString) return Tensor::Scalar(attributes.String("default_string", "_Unused"));
  if (IsFloat(type)) return ScalarOfType(type, attributes.Float("default_float", -0.0F));
  return Converted(Context(), Tensor::Scalar(attributes.Int("default_int64", -1)), type);
}

// Maps keys to values, and everything else to a default.
class Translation {
 public:
  Translation(const Attributes& attributes, const Tensor& keys, const Tensor& values) : keys_(keys) {
    const int64_t count = keys.size();
    Require(values && values.size() == count, "has {} keys but {} values", count, values.size());
    values_ = Tensor(values.type(), {count + 1});
    Copy(Context(), values, values_.Sliced(0, 0, count));
    Copy(Context(), DefaultOfType(attributes, values.type()), values_.Sliced(0, count, 1));
  }

  void Infer(Shapes& io) const {
    io.Out(0) = {values_.type(), io.In(0).shape};
    keys_.RequireComparable(io.Type(0));
  }

  void Run(Call& call) const {
    TakeItems(call.context(), values_, keys_.Find(call.context(), call.In(0)).data<int64_t>(), call.Out(0));
  }

 private:
  Dictionary keys_;
  Tensor values_;
};

Tensor KeysOf(const Attributes& attributes) {
  return FirstList(attributes, {"keys_tensor", "keys_strings", "keys_int64s", "keys_floats"});
}

struct LabelEncoder : Translation {
  explicit LabelEncoder(const Attributes& attributes)
      : Translation(attributes, KeysOf(attributes),
                    FirstList(attributes, {"values_tensor", "values_strings", "values_int64s", "values_floats"})) {}

  static constexpr std::string_view kMakes = "ai.onnx.ml:CategoryMapper";
  static bool Lower(Patch& patch) {
    return patch.opset() < 2 ? LowerToCategories(patch) : patch.opset() < 4 && ReverseLists(patch);
  }

  // Of equal keys the last counts since opset 4. Before that the standard is silent, and onnxruntime takes the first.
  static bool ReverseLists(Patch& patch) {
    if (!Dictionary(KeysOf(patch.attributes())).HasEqualKeys())
      return patch.Upgrade(patch.Inputs(), patch.attributes());
    const Attributes given = onnx::WithListsDecoded(patch.attributes());
    Attributes attributes;
    for (Attribute attribute : given.all()) {
      const auto reverse = []<class Data>(Data& data) {
        if constexpr (std::ranges::range<Data> && !std::is_same_v<Data, std::string>) std::ranges::reverse(data);
      };
      std::visit(reverse, attribute.data);
      attributes.Set(std::move(attribute));
    }
    return patch.Upgrade(patch.Inputs(), std::move(attributes));
  }

  // In opset 1 it mapped between strings and their indices in a list.
  static bool LowerToCategories(Patch& patch) {
    Attributes attributes = patch.attributes();
    std::vector<std::string> classes = attributes.Strings("classes_strings");
    std::vector<int64_t> places(classes.size());
    std::iota(places.begin(), places.end(), 0);
    attributes.Remove("classes_strings");
    attributes.Set({"cats_strings", Attribute::Data(std::move(classes))});
    attributes.Set({"cats_int64s", std::move(places)});
    return patch.Replace(patch.Op("ai.onnx.ml:CategoryMapper", {patch.In(0)}, std::move(attributes)));
  }
};

struct CategoryMapper {
  Translation from_strings, to_strings;

  explicit CategoryMapper(const Attributes& attributes)
      : CategoryMapper(attributes, ListOf(attributes, "cats_strings", DataType::kString),
                       ListOf(attributes, "cats_int64s", DataType::kInt64)) {}
  CategoryMapper(const Attributes& attributes, const Tensor& strings, const Tensor& integers)
      : from_strings(attributes, strings, integers), to_strings(attributes, integers, strings) {}

  const Translation& For(DataType type) const { return type == DataType::kString ? from_strings : to_strings; }
  void Infer(Shapes& io) const { For(io.Type(0)).Infer(io); }
  void Run(Call& call) const { For(call.In(0).type()).Run(call); }
};

struct OneHotEncoder {
  Dictionary categories;
  bool allows_unknown;

  explicit OneHotEncoder(const Attributes& attributes)
      : categories(FirstList(attributes, {"cats_strings", "cats_int64s"})),
        allows_unknown(attributes.Flag("zeros", true)) {}

  void Infer(Shapes& io) const {
    io.Out(0).type = DataType::kFloat32;
    categories.RequireComparable(io.Type(0));
    Dims shape = io.Shape(0);
    shape.push_back(categories.size());
    io.Out(0).shape = shape;
  }

  void Run(Call& call) const {
    const Tensor& x = call.In(0);
    const Tensor places = categories.Find(call.context(), x);
    const std::span<const int64_t> found = places.values<int64_t>();
    const int64_t size = categories.size();
    if (const auto unknown = allows_unknown ? found.end() : std::ranges::find(found, size); unknown != found.end()) {
      RefuseElement(call, unknown - found.begin());
    }
    float* y = call.Out(0).data<float>();
    call.context().ParallelFor(x.size(), 2 + 0.2 * static_cast<double>(size), [&](Chunk chunk) {
      std::fill_n(y + chunk.begin * size, chunk.size() * size, 0.0F);
      for (int64_t i = chunk.begin; i < chunk.end; ++i) {
        if (found[i] < size) y[i * size + found[i]] = 1;
      }
    });
  }

  [[noreturn]] static void RefuseElement(const Call& call, int64_t index) {
    const Tensor x = Dense(call.context(), call.In(0));
    if (x.type() == DataType::kString) {
      Refuse("{} in {} is not a known category", Quoted{x.data<std::string>()[index]}, call.Name(0));
    }
    Refuse("{} in {} is not a known category", ToDoubles(x)[index], call.Name(0));
  }
};

// The 32-bit MurmurHash3 of Austin Appleby.
uint32_t Murmur(std::string_view bytes, uint32_t hash) {
  const auto scrambled = [](std::string_view piece) {
    uint32_t word = 0;
    std::memcpy(&word, piece.data(), piece.size());
    return std::rotl(word * 0xCC9E2D51, 15) * 0x1B873593;
  };
  const auto size = static_cast<uint32_t>(bytes.size());
  for (; bytes.size() >= 4; bytes.remove_prefix(4)) {
    hash = std::rotl(hash ^ scrambled({bytes.data(), 4}), 13) * 5 + 0xE6546B64;
  }
  hash ^= scrambled(bytes) ^ size;
  hash = (hash ^ hash >> 16) * 0x85EBCA6B;
  hash = (hash ^ hash >> 13) * 0xC2B2AE35;
  return hash ^ hash >> 16;
}

struct MurmurHash3 {
  uint32_t seed;
  bool positive;

  explicit MurmurHash3(const Attributes& attributes)
      : seed(static_cast<uint32_t>(attributes.Int("seed", 0))), positive(attributes.Flag("positive", true)) {}

  void Infer(Shapes& io) const {
    io.Out(0) = {positive ? DataType::kUint32 : DataType::kInt32, io.In(0).shape};
    Require(SizeOf(io.Type(0)) >= 4, "needs strings, or numbers of 32 or 64 bits, got {}", io.In(0));
  }

  void Run(Call& call) const {
    const Tensor& x = call.In(0);
    Tensor y = call.Out(0).Reinterpreted(DataType::kUint32);
    const size_t size = SizeOf(x.type());
    call.context().ParallelFor(x.size(), 20, [&, hashes = y.data<uint32_t>()](Chunk chunk) {
      for (int64_t i = chunk.begin; i < chunk.end; ++i) {
        const std::string_view number(reinterpret_cast<const char*>(x.raw()) + i * size, size);
        hashes[i] = Murmur(x.type() == DataType::kString ? x.data<std::string>()[i] : number, seed);
      }
    });
  }
};

}  // namespace

Operators CategoryOps() {
  static constexpr Operator kOperators[] = {
      Define<LabelEncoder>("ai.onnx.ml:LabelEncoder", {.strided = 1}),
      Define<CategoryMapper>("ai.onnx.ml:CategoryMapper", {.strided = 1}),
      Define<OneHotEncoder>("ai.onnx.ml:OneHotEncoder", {.strided = 1}),
      Define<MurmurHash3>("com.microsoft:MurmurHash3"),
  };
  return kOperators;
}

}  // namespace ortolan
