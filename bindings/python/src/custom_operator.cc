#include "custom_operator.h"

#include <utility>
#include <variant>

#include "crossing.h"
#include "text.h"
#include "values.h"

namespace ortolan::python {
namespace {

struct AttributeToPython {
  nb::object operator()(int64_t number) const { return nb::int_(number); }
  nb::object operator()(float number) const { return nb::float_(number); }
  nb::object operator()(const std::string& text) const { return ToStr(text); }
  nb::object operator()(const Array& tensor) const { return ToNumpy(Array(tensor)); }
  template <class T>
  nb::object operator()(const std::vector<T>& items) const {
    nb::list list;
    for (const T& item : items) list.append((*this)(item));
    return list;
  }
};

class PythonKernel final : public CustomKernel {
 public:
  PythonKernel(Reference function, const NodeInfo& node)
      : function_(std::move(function)), attributes_(node.attributes) {}

  void Run(KernelCall& call) const override {
    // Python may keep an input, if only in a traceback.
    std::vector<Array> inputs(call.inputs().size());
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = call.KeepInput(i);
    Crossing::CallPython([&] {
      nb::list arguments;
      for (Array& input : inputs) arguments.append(ToPython(std::move(input)));
      nb::dict keywords;
      for (const auto& [name, value] : attributes_) keywords[ToStr(name)] = std::visit(AttributeToPython(), value);
      const nb::object results = Invoke(function_.Get(), nb::make_tuple(arguments, keywords, call.output_count()));
      size_t output = 0;
      for (const nb::handle result : results) call.SetOutput(output++, CopyValue(result));
    });
  }

 private:
  Reference function_;
  decltype(NodeInfo::attributes) attributes_;
};

}  // namespace

KernelFactory MakePythonOperator(Reference function) {
  return
      [function = std::move(function)](const NodeInfo& node) { return std::make_unique<PythonKernel>(function, node); };
}

}  // namespace ortolan::python
