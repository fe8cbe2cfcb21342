#include "descriptions.h"

#include "loading.h"
#include "session/summary.h"
#include "text.h"

namespace ortolan::python {
namespace {

const std::optional<std::vector<DeclaredType::Axis>>& DeclaredAxes(const Port& port) {
  return port.type.kind == DeclaredType::kOptional ? port.type.inner->shape : port.type.shape;
}

template <class Counts>
nb::dict DescribeCounts(const Counts& counts) {
  nb::dict result;
  for (const auto& [key, count] : counts) result[ToStr(Format("{}", key))] = count;
  return result;
}

}  // namespace

nb::list DescribePorts(const std::vector<Port>& ports) {
  nb::list list;
  for (const Port& port : ports) {
    nb::list shape;
    for (const DeclaredType::Axis& axis : DeclaredAxes(port).value_or(std::vector<DeclaredType::Axis>())) {
      shape.append(axis.size ? nb::int_(*axis.size) : axis.name.empty() ? nb::object(nb::none()) : ToStr(axis.name));
    }
    list.append(nb::make_tuple(ToStr(port.name), ToStr(Format("{}", port.type)), shape, bool{port.initial}));
  }
  return list;
}

nb::dict DescribeMetadata(const Metadata& metadata) {
  nb::dict properties;
  for (const auto& [key, value] : metadata.properties) properties[ToStr(key)] = ToStr(value);
  nb::dict fields;
  fields["custom_metadata_map"] = properties;
  fields["description"] = ToStr(metadata.description);
  fields["domain"] = ToStr(metadata.domain);
  fields["graph_description"] = ToStr(metadata.graph_description);
  fields["graph_name"] = ToStr(metadata.graph_name);
  fields["producer_name"] = ToStr(metadata.producer_name);
  fields["version"] = metadata.model_version;
  return fields;
}

nb::list DescribeFiles(const std::vector<File::Stamp>& files) {
  nb::list list;
  for (const File::Stamp& file : files) {
    list.append(nb::make_tuple(nb::bytes(file.path.data(), file.path.size()), file.size, file.modified_ns));
  }
  return list;
}

nb::dict DescribeModel(nb::handle request) {
  ModelSummary summary;
  References references;
  Load(request, references,
       [&](const auto&, const auto& source, const auto&, StopToken& stop) { summary = Summarize(source, stop); });
  const Signature& signature = summary.signature;
  nb::list unranked;
  for (const auto* ports : {&signature.inputs, &signature.outputs}) {
    for (const Port& port : *ports) {
      if (!DeclaredAxes(port)) unranked.append(ToStr(port.name));
    }
  }
  nb::dict fields;
  fields["inputs"] = DescribePorts(signature.inputs);
  fields["outputs"] = DescribePorts(signature.outputs);
  fields["unranked"] = unranked;
  fields["files"] = DescribeFiles(signature.files);
  fields["producer"] = ToStrs({signature.metadata.producer_name, signature.metadata.producer_version});
  fields["ir_version"] = signature.metadata.ir_version;
  fields["opsets"] = DescribeCounts(signature.metadata.opsets);
  fields["operators"] = DescribeCounts(summary.operators);
  fields["parameters"] = DescribeCounts(summary.parameters);
  fields["table_lengths"] = DescribeCounts(summary.table_lengths);
  return fields;
}

}  // namespace ortolan::python
