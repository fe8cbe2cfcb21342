#include "loading.h"

#include "c/custom_operators/library.h"
#include "custom_operator.h"
#include "providers.h"
#include "text.h"

namespace ortolan::python {
namespace {

nb::handle issue_warning;

// Takes a path, or an array of bytes.
Model ReadModel(nb::handle given, Lenders& lenders) {
  if (!IsArray(given)) return {ToText(given)};
  return {.bytes = {std::as_bytes(BorrowNumpy(given, lenders).elements<uint8_t>())}};
}

// Fills a map from a dict whose keys are text.
template <class Map, class Read>
void ReadDict(nb::handle dict, Map& map, Read read) {
  for (const auto [key, value] : nb::cast<nb::dict>(dict)) map[ToText(key)] = read(value);
}

LoadOptions ReadOptions(nb::handle request, References& references, Lenders& lenders) {
  const auto field = [&](const char* name) { return nb::getattr(request, name); };
  const auto read_size = [](nb::handle size) { return nb::cast<int64_t>(size); };
  LoadOptions options;
  options.threads = nb::cast<int>(field("threads"));
  options.optimization = Optimization{nb::cast<uint8_t>(field("optimization"))};
  ReadDict(field("config"), options.config, ToText);
  for (const nb::handle entry : field("providers")) {
    ProviderChoice& choice = options.providers.emplace_back(ProviderChoice{ToText(entry[0])});
    ReadDict(entry[1], choice.options, ToText);
    if (!entry[2].is_none()) choice.implementation = MakePythonProvider(entry[2], references);
  }
  options.fall_back = nb::cast<bool>(field("fall_back"));
  ReadDict(field("sizes_by_name"), options.sizes_by_name, read_size);
  ReadDict(field("sizes_by_denotation"), options.sizes_by_denotation, read_size);
  ReadDict(field("initializers"), options.initializers, [&](nb::handle array) { return BorrowNumpy(array, lenders); });
  ReadDict(field("external_data"), options.external_data, [&](nb::handle data) { return ReadModel(data, lenders); });
  ReadDict(field("operators"), options.custom_operators,
           [&](nb::handle function) { return MakePythonOperator(references.Take(function)); });
  options.optimized_model_path = ToText(field("optimized_model_path"));
  if (const nb::object prefix = field("profile_prefix"); !prefix.is_none()) options.profile_prefix = ToText(prefix);
  if (const int severity = nb::cast<int>(field("log_severity")); severity >= 0) {
    options.log_severity = static_cast<Severity>(severity);
  }
  for (const nb::handle path : field("operator_libraries")) AddOperatorLibrary(options, ToText(path));
  options.warn = [](std::string_view message) {
    Crossing::CallPython([&] { Invoke(issue_warning, nb::make_tuple(ToStr(message))); });
  };
  return options;
}

}  // namespace

Lenders Load(nb::handle request, References& references, Loader loader) {
  const nb::object flag = request.attr("stop");
  Crossing crossing(nb::cast<const StopFlag*>(flag));
  Lenders lenders;
  const Model model = ReadModel(nb::getattr(request, "model"), lenders);
  LoadOptions options = ReadOptions(request, references, lenders);
  crossing.InCore([&](StopToken& stop) { loader(TheHost().environment(), model, options, stop); });
  return lenders;
}

void ImportWarnings() { issue_warning = ImportForGood("ortolan._errors", "warn"); }

}  // namespace ortolan::python
