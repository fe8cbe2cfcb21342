#include "onnx/model.h"

#include "base/format.h"

namespace ortolan {

void Print(std::string& out, const DeclaredType& type) {
  const std::string_view element = TraitsOf(type.element).onnx_name;
  switch (type.kind) {
    case DeclaredType::kUndeclared: out += "undefined"; break;
    case DeclaredType::kTensor: out += Format("tensor({})", element); break;
    case DeclaredType::kSparseTensor: out += Format("sparse_tensor({})", element); break;
    case DeclaredType::kSequence: out += Format("seq({})", *type.inner); break;
    case DeclaredType::kMap: out += Format("map({},{})", element, *type.inner); break;
    case DeclaredType::kOptional: out += Format("optional({})", *type.inner); break;
  }
}

std::vector<PortInfo> DescribePorts(std::span<const Port> ports) {
  std::vector<PortInfo> infos;
  for (const Port& port : ports) infos.push_back({port.name, port.type, static_cast<bool>(port.initial)});
  return infos;
}

}  // namespace ortolan
