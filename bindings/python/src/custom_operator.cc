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
  nb::object operator()(const Tensor& tensor) const { return ToArray(tensor, false); }
  template <class T>
  nb::object operator()(const std::vector<T>& items) const {
    nb::list list;
    for (const T& item : items) list.append((*this)(item));
    return list;
  }
};

class PythonOperator final : public CustomOperator {
 public:
  explicit PythonOperator(Reference function) : function_(std::move(function)) {}

  std::vector<Value> Run(std::vector<Value> inputs, const Attributes& attributes, size_t outputs) const override {
    Crossing& crossing = Crossing::Current();
    std::vector<Value> results;
    const bool returned = crossing.InPython([&] {
      nb::list arguments;
      for (const Value& input : inputs) arguments.append(ToPython(input, false));
      nb::dict keywords;
      for (const Attribute& attribute : attributes.all()) {
        keywords[ToStr(attribute.name)] = std::visit(AttributeToPython(), attribute.data);
      }
      const nb::object plain = Invoke(function_.Get(), nb::make_tuple(arguments, keywords, outputs));
      for (const nb::handle result : plain) results.push_back(CopyValue(result));
    });
    if (!returned) throw Crossing::Raised();
    return results;
  }

 private:
  Reference function_;
};

}  // namespace

std::shared_ptr<const CustomOperator> MakePythonOperator(Reference function) {
  return std::make_shared<PythonOperator>(std::move(function));
}

}  // namespace ortolan::python
