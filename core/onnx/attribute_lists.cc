#include "onnx/attribute_lists.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace ortolan::onnx {
namespace {

enum AttributeField : uint8_t { kAttributeName = 1, kFloatItems = 7, kIntItems = 8, kStringItems = 9 };

constexpr std::string_view kEncodedPrefix = "encoded:";
// How the names of weights and of dictionaries begin.
constexpr std::string_view kLongLists[] = {"cats_",
                                           "class_",
                                           "coefficients",
                                           "imputed_value_",
                                           "int64_vocabulary",
                                           "keys_",
                                           "leaf_",
                                           "membership_values",
                                           "ngram_indexes",
                                           "nodes_",
                                           "offset",
                                           "pool_",
                                           "scale",
                                           "string_vocabulary",
                                           "support_vectors",
                                           "target_",
                                           "values_",
                                           "weights"};

template <class T>
std::vector<T>& ListIn(std::optional<Attribute::Data>& data) {
  if (!data || !std::holds_alternative<std::vector<T>>(*data))
    return std::get<std::vector<T>>(data.emplace(std::vector<T>()));
  return std::get<std::vector<T>>(*data);
}

Stream StreamOf(const Tensor& encoded) {
  return {static_cast<uint64_t>(encoded.size()), [encoded](uint64_t offset, std::span<std::byte> destination) {
            const Tensor bytes = ReadSlices(encoded, 0, static_cast<int64_t>(offset), std::ssize(destination));
            std::copy_n(bytes.raw(), destination.size(), destination.data());
          }};
}

}  // namespace

void AppendListItems(const Fields& field, std::optional<Attribute::Data>& data) {
  if (field.number() == kFloatItems) field.AppendFixed(ListIn<float>(data));
  if (field.number() == kIntItems) field.AppendInts(ListIn<int64_t>(data));
  if (field.number() == kStringItems) ListIn<std::string>(data).push_back(field.String());
}

std::optional<AttributeProto> LeaveEncoded(const NodeProto& node, const Fields& attribute, TensorReader& tensors) {
  const uint64_t bytes = attribute.remaining();
  const bool is_classical = node.domain == "ai.onnx.ml" || (node.domain.empty() && node.op_type == "TfIdfVectorizer");
  if (!is_classical || !tensors.defers() || bytes < WeightLoader::kFewestDeferredBytes) return std::nullopt;
  // Writers put fields in the order of their numbers, so the first two show what it is.
  Fields field = attribute;
  if (!field.Next() || field.number() != kAttributeName) return std::nullopt;
  const std::string name = field.String();
  if (!field.Next() || field.number() < kFloatItems || field.number() > kStringItems ||
      std::ranges::none_of(kLongLists, [&](std::string_view start) { return name.starts_with(start); })) {
    return std::nullopt;
  }
  return AttributeProto{.name = std::string(kEncodedPrefix) + name,
                        .data = tensors.ReadAttribute({.name = name,
                                                       .dims = {static_cast<int64_t>(bytes)},
                                                       .type = static_cast<int64_t>(DataType::kUint8),
                                                       .raw = TensorProto::Raw{attribute.extent(), bytes}})};
}

Tensor EncodedList(const Attributes& attributes, std::string_view name) {
  const std::string encoded = std::string(kEncodedPrefix).append(name);
  return attributes.Has(encoded) ? attributes.TensorNamed(encoded) : Tensor();
}

Attributes WithListsDecoded(Attributes attributes, std::string_view only) {
  for (size_t i = attributes.all().size(); i-- > 0;) {
    const std::string name = attributes.all()[i].name;
    if (!name.starts_with(kEncodedPrefix) || !name.ends_with(only)) continue;
    Stream stream = StreamOf(attributes.TensorNamed(name));
    std::optional<Attribute::Data> list;
    for (Fields field(stream); field.Next();) AppendListItems(field, list);
    attributes.Remove(name);
    if (list) attributes.Set({std::string_view(name).substr(kEncodedPrefix.size()), *std::move(list)});
  }
  return attributes;
}

ListCursor::ListCursor(const Attributes& attributes, std::string_view name) : name_(name) {
  if (const Tensor encoded = EncodedList(attributes, name)) {
    fields_.emplace(stream_.emplace(StreamOf(encoded)));
  } else if (const Attribute* attribute = attributes.Find(name)) {
    whole_ = attribute->data;
    if (auto* tensor = std::get_if<Tensor>(&*whole_)) *tensor = tensor->ViewAs({tensor->size()});
  }
}

std::optional<Attribute::Data> ListCursor::Decode(size_t count) {
  std::optional<Attribute::Data> items;
  const size_t end = taken_ + count;
  const auto append = [&]<class T>(Fields& field, T item) {
    std::vector<T>& list = ListIn<T>(items);
    list.push_back(std::move(item));
    taken_ += 1 + field.AppendFollowing(list, end - taken_ - 1);
  };
  while (taken_ < end) {
    const bool is_packed = packed_ && packed_->Next();
    if (!is_packed && !fields_->Next()) break;
    Fields& field = is_packed ? *packed_ : *fields_;
    if (field.number() == kStringItems) {
      append(field, field.String());
    } else if (field.number() != kFloatItems && field.number() != kIntItems) {
      continue;
    } else if (field.is_delimited()) {
      packed_ = field.Unpacked(field.number() == kFloatItems);
    } else if (field.number() == kFloatItems) {
      append(field, field.Float());
    } else {
      append(field, field.Int());
    }
  }
  return items;
}

std::optional<Attribute::Data> ListCursor::Copy(size_t count) {
  const auto first = static_cast<int64_t>(taken_);
  const auto advance = [&](size_t size) {
    taken_ += std::min(count, size - taken_);
    return static_cast<int64_t>(taken_) - first;
  };
  const auto part_of = [&]<class T>(const T& whole) -> Attribute::Data {
    if constexpr (std::is_same_v<T, Tensor>) {
      return ReadSlices(whole, 0, first, advance(whole.size()));
    } else if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string>) {
      Refuse("the attribute {} must be a list", Quoted{name_});
    } else {
      return T(whole.begin() + first, whole.begin() + first + advance(whole.size()));
    }
  };
  return whole_ ? std::optional(std::visit(part_of, *whole_)) : std::nullopt;
}

Attributes ListCursor::Take(size_t count) {
  Attributes part;
  if (std::optional<Attribute::Data> items = fields_ ? Decode(count) : Copy(count))
    part.Set({name_, *std::move(items)});
  return part;
}

}  // namespace ortolan::onnx
