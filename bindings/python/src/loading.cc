#include "loading.h"

#include "arrays.h"
#include "custom_operator.h"
#include "providers.h"
#include "text.h"

namespace ortolan::python {
namespace {

nb::dict DictAt(nb::handle request, const char* field) { return nb::cast<nb::dict>(request.attr(field)); }

Bytes BorrowBytes(nb::handle array, Lenders& lenders) {
  const Tensor tensor = BorrowArray(array, lenders);
  return {.view = {tensor.raw(), tensor.bytes()}};
}

ModelSource ReadSource(nb::handle request, Lenders& lenders) {
  ModelSource source;
  if (const nb::object model = request.attr("model"); IsArray(model)) {
    source.bytes = BorrowBytes(model, lenders);
  } else {
    source.path = ToText(model);
  }
  source.map_weights = nb::cast<bool>(request.attr("map_weights"));
  if (const nb::object folder = request.attr("data_folder"); !folder.is_none()) source.data_folder = ToText(folder);
  for (const auto [location, data] : DictAt(request, "external_data")) {
    source.external_data[ToText(location)] = BorrowBytes(data, lenders);
  }
  for (const auto [name, array] : DictAt(request, "initializers")) {
    source.initializers[ToText(name)] = BorrowArray(array, lenders);
  }
  return source;
}

std::map<std::string, int64_t> ReadSizes(const nb::dict& sizes) {
  std::map<std::string, int64_t> result;
  for (const auto [name, size] : sizes) result[ToText(name)] = nb::cast<int64_t>(size);
  return result;
}

SessionOptions ReadOptions(nb::handle request, References& references) {
  SessionOptions options;
  options.threads = nb::cast<int>(request.attr("threads"));
  options.optimization = static_cast<Optimization>(nb::cast<uint8_t>(request.attr("optimization")));
  options.precision = PrecisionNamed(ToText(request.attr("precision")));
  options.training = nb::cast<bool>(request.attr("training"));
  if (const int severity = nb::cast<int>(request.attr("log_severity")); severity >= 0) {
    options.log_severity = static_cast<Severity>(severity);
  }
  for (const auto [key, value] : DictAt(request, "config")) options.config[ToText(key)] = ToText(value);
  ReadProviders(request, references, options);
  options.sizes_by_name = ReadSizes(DictAt(request, "sizes_by_name"));
  options.sizes_by_denotation = ReadSizes(DictAt(request, "sizes_by_denotation"));
  for (const auto [name, function] : DictAt(request, "operators")) {
    options.custom_operators[ToText(name)] = MakePythonOperator(references.Take(function));
  }
  return options;
}

}  // namespace

void Load(nb::handle request, References& references, Loader loader) {
  const nb::object flag = request.attr("stop");
  Crossing crossing(nb::cast<const StopFlag*>(flag));
  Lenders lenders;
  const ModelSource source = ReadSource(request, lenders);
  const SessionOptions options = ReadOptions(request, references);
  crossing.InCore([&](StopToken& stop) { loader(TheHost().env(), source, options, stop); });
}

}  // namespace ortolan::python
