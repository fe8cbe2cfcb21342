#include "descriptions.h"

#include "loading.h"
#include "ortolan/tools.h"
#include "text.h"

namespace ortolan::python {
namespace {

const std::optional<std::vector<DeclaredType::Axis>>& DeclaredAxes(const PortInfo& port) {
  return port.type.kind == DeclaredType::kOptional ? port.type.inner->shape : port.type.shape;
}

nb::object ToKey(const std::string& name) { return ToStr(name); }
nb::object ToKey(DataType type) { return ToStr(TraitsOf(type).name); }

template <class Counts>
nb::dict DescribeCounts(const Counts& counts) {
  nb::dict result;
  for (const auto& [key, count] : counts) result[ToKey(key)] = count;
  return result;
}

}  // namespace

nb::list DescribePorts(const std::vector<PortInfo>& ports) {
  nb::list list;
  for (const PortInfo& port : ports) {
    nb::list shape;
    for (const DeclaredType::Axis& axis : DeclaredAxes(port).value_or(std::vector<DeclaredType::Axis>())) {
      shape.append(axis.size ? nb::int_(*axis.size) : axis.name.empty() ? nb::object(nb::none()) : ToStr(axis.name));
    }
    list.append(nb::make_tuple(ToStr(port.name), ToStr(ToString(port.type)), shape, port.has_initial));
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

nb::list DescribeFiles(const std::vector<FileStamp>& files) {
  nb::list list;
  for (const FileStamp& file : files) {
    list.append(nb::make_tuple(nb::bytes(file.path.data(), file.path.size()), file.size, file.modified_ns));
  }
  return list;
}

std::vector<FileStamp> ReadFiles(nb::handle files) {
  std::vector<FileStamp> stamps;
  for (const nb::handle file : files) {
    stamps.push_back({ToText(file[0]), nb::cast<uint64_t>(file[1]), nb::cast<int64_t>(file[2])});
  }
  return stamps;
}

nb::dict DescribeModel(nb::handle request) {
  ModelSummary summary;
  References references;
  Load(request, references, [&](const auto&, const auto& model, const auto& options, StopToken& stop) {
    summary = Summarize(model, options, stop);
  });
  nb::list unranked;
  for (const auto* ports : {&summary.inputs, &summary.outputs}) {
    for (const PortInfo& port : *ports) {
      if (!DeclaredAxes(port)) unranked.append(ToStr(port.name));
    }
  }
  nb::dict fields;
  fields["inputs"] = DescribePorts(summary.inputs);
  fields["outputs"] = DescribePorts(summary.outputs);
  fields["unranked"] = unranked;
  fields["files"] = DescribeFiles(summary.files);
  fields["producer"] = ToStrs({summary.metadata.producer_name, summary.metadata.producer_version});
  fields["ir_version"] = summary.metadata.ir_version;
  fields["opsets"] = DescribeCounts(summary.metadata.opsets);
  fields["operators"] = DescribeCounts(summary.operators);
  fields["parameters"] = DescribeCounts(summary.parameters);
  fields["table_lengths"] = DescribeCounts(summary.table_lengths);
  return fields;
}

}  // namespace ortolan::python
