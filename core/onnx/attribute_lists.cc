#include "onnx/attribute_lists.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace ortolan::onnx {
namespace {

enum AttributeField : uint8_t { kAttributeName = 1, kFloatItems = 7, kIntItems = 8, kStringItems = 9 };

constexpr std::string_view kEncodedPrefix = "encoded:";
// How the names of weights begin. Other lists, such as labels, are needed in every load.
constexpr std::string_view kWeightLists[] = {"class_", "coefficients",    "leaf_",  "membership_values",
                                             "nodes_", "support_vectors", "target_"};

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

// Does nothing unless the data is a list.
void VisitList(std::optional<Attribute::Data>& data, const auto& visit) {
  if (!data) return;
  if (auto* integers = std::get_if<std::vector<int64_t>>(&*data)) visit(*integers);
  if (auto* floats = std::get_if<std::vector<float>>(&*data)) visit(*floats);
  if (auto* strings = std::get_if<std::vector<std::string>>(&*data)) visit(*strings);
}

}  // namespace

void AppendListItems(const Fields& field, std::optional<Attribute::Data>& data) {
  if (field.number() == kFloatItems) field.AppendFixed(ListIn<float>(data));
  if (field.number() == kIntItems) field.AppendInts(ListIn<int64_t>(data));
  if (field.number() == kStringItems) ListIn<std::string>(data).push_back(field.String());
}

std::optional<AttributeProto> LeaveEncoded(std::string_view domain, const Fields& attribute, TensorReader& tensors) {
  const uint64_t bytes = attribute.remaining();
  if (domain != "ai.onnx.ml" || !tensors.defers() || bytes < WeightLoader::kFewestDeferredBytes) return std::nullopt;
  // Writers put fields in the order of their numbers, so the first two show what it is.
  Fields field = attribute;
  if (!field.Next() || field.number() != kAttributeName) return std::nullopt;
  const std::string name = field.String();
  if (!field.Next() || field.number() < kFloatItems || field.number() > kStringItems ||
      std::ranges::none_of(kWeightLists, [&](std::string_view start) { return name.starts_with(start); })) {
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
    items_ = attribute->data;
    if (auto* tensor = std::get_if<Tensor>(&*items_)) *tensor = tensor->ViewAs({tensor->size()});
  }
}

void ListCursor::Decode(size_t count) {
  if (!fields_) return;
  size_t ready = 0;
  VisitList(items_, [&](const auto& list) { ready = list.size(); });
  while (ready < count) {
    const bool is_packed = packed_ && packed_->Next();
    if (!is_packed && !fields_->Next()) return;
    const Fields& field = is_packed ? *packed_ : *fields_;
    if (field.number() < kFloatItems || field.number() > kStringItems) continue;
    if (field.number() != kStringItems && field.length() > 0) {
      packed_ = field.Unpacked(field.number() == kFloatItems);
    } else {
      AppendListItems(field, items_);
      ++ready;
    }
  }
}

std::span<const int64_t> ListCursor::Ahead(size_t count) {
  Decode(count);
  const auto* integers = items_ ? std::get_if<std::vector<int64_t>>(&*items_) : nullptr;
  return integers != nullptr ? std::span(*integers).subspan(taken_) : std::span<const int64_t>();
}

void ListCursor::Take(size_t count, Attributes& attributes) {
  // The part before is freed first, and this one is moved, since either may be long.
  if (fields_) attributes.Remove(name_);
  Decode(count);
  const size_t first = taken_;
  VisitList(items_, [&]<class List>(List& list) {
    const size_t end = first + std::min(count, list.size() - first);
    if (!fields_) {
      taken_ = end;
      return attributes.Set({name_, Attribute::Data(List(list.begin() + first, list.begin() + end))});
    }
    List part = std::exchange(list, List(list.begin() + end, list.end()));
    part.resize(end);
    dropped_ += end;
    attributes.Set({name_, Attribute::Data(std::move(part))});
  });
  if (const auto* tensor = items_ ? std::get_if<Tensor>(&*items_) : nullptr) {
    taken_ += std::min<size_t>(count, tensor->size() - first);
    attributes.Set({name_, ReadSlices(*tensor, 0, static_cast<int64_t>(first), static_cast<int64_t>(taken_ - first))});
  }
}

}  // namespace ortolan::onnx
