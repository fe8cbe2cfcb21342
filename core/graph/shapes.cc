#include "graph/shapes.h"

#include <algorithm>

#include "graph/graph.h"
#include "tensor/convert.h"

namespace ortolan {

const Shapes::Input& Shapes::Given(size_t input) const {
  Require(Has(input), "input {} is missing", input);
  return inputs_[input];
}

const ValueInfo& Shapes::In(size_t input) const { return *Given(input).info; }

DataType Shapes::Type(size_t input) const {
  if (In(input).type == DataType::kUnknown) throw Deferred();
  return In(input).type;
}

const Dims& Shapes::Shape(size_t input) const {
  const std::optional<Dims>& shape = In(input).shape;
  if (!shape) throw Deferred();
  return *shape;
}

const Dims& Shapes::Shape(size_t input, int64_t rank) const {
  Require(Rank(input) == rank, "input {} must have rank {}, but is {}", input, rank, In(input));
  return Shape(input);
}

DataType Shapes::CommonType(size_t first, size_t last) const {
  DataType common = DataType::kUnknown;
  for (size_t input = first; input <= last && input < inputs_.size(); ++input) {
    if (!Has(input) || In(input).type == DataType::kUnknown) continue;
    Require(common == DataType::kUnknown || common == In(input).type, "needs inputs of one type, got {} and {}", common,
            In(input).type);
    common = In(input).type;
  }
  return common == DataType::kUnknown ? Type(first) : common;
}

Dims Shapes::Contents(size_t input) {
  const Input& given = Given(input);
  if (given.data != nullptr) return ToDims(ToIntegers(Data(input)));
  if (given.contents != nullptr) return *given.contents;
  const int64_t count = Known(Product(Shape(input)));
  if (count > kMaxContents) throw Deferred();
  Dims contents;
  for (int64_t i = 0; i < count; ++i) contents.push_back(Dim::UnknownInteger());
  return contents;
}

std::vector<int64_t> Shapes::Ints(size_t input) {
  if (Given(input).data != nullptr) return ToIntegers(Data(input));
  std::vector<int64_t> integers;
  for (const Dim& dim : Contents(input)) integers.push_back(Known(dim));
  return integers;
}

const Tensor& Shapes::Data(size_t input) {
  if (Given(input).data == nullptr) throw Deferred();
  inspected_ |= uint64_t{1} << std::min<size_t>(input, 63);
  return *Given(input).data;
}

int64_t Shapes::Known(const Dim& dim) const {
  if (!dim.known()) throw Deferred();
  return dim.value();
}

ValueInfo& Shapes::Out(size_t output) { return output < outputs_.size() ? outputs_[output].info : unwanted_; }

bool Shapes::HasContents(size_t input) const {
  if (!Has(input)) return false;
  const Input& given = Given(input);
  if (given.data == nullptr) return given.contents != nullptr;
  const DataType type = given.data->type();
  return given.data->size() <= kMaxContents &&
         (type == DataType::kInt64 || type == DataType::kInt32 || type == DataType::kBool);
}

void Shapes::SetContents(size_t output, Dims contents) {
  if (output < outputs_.size() && contents.size() <= kMaxContents) outputs_[output].contents = std::move(contents);
}

const ValueInfo& Shapes::BodyOutput(std::string_view attribute, size_t output) const {
  if (node_ == nullptr) throw Deferred();
  const auto body = std::ranges::find(node_->bodies, attribute, &Body::attribute);
  Require(body != node_->bodies.end(), "the attribute {} is missing, or is no graph", Quoted{attribute});
  const std::vector<Edge*>& outputs = body->graph->outputs();
  Require(output < outputs.size(), "{} has {} outputs, which is too few", Quoted{attribute}, outputs.size());
  return outputs[output]->info;
}

void Shapes::Guard(bool holds) const {
  if (!holds) throw Deferred();
}

}  // namespace ortolan
