// Any model loads and runs, or is refused with an Error, or stops when it is told to.

#include <stdexcept>

#include "base/error.h"
#include "ortolan/session.h"
#include "tensor/array_access.h"
#include "tensor/convert.h"

namespace ortolan {
namespace {

Value Plausible(const DeclaredType& type, int64_t free_size) {
  if (type.kind == DeclaredType::kOptional) return free_size == 1 ? Value() : Plausible(*type.inner, free_size);
  if (type.kind == DeclaredType::kSequence) return Value::Sequence({Plausible(*type.inner, free_size)});
  if (type.kind == DeclaredType::kMap) {
    return Value::Map(Plausible({DeclaredType::kTensor, type.element}, free_size).tensor(),
                      Plausible({DeclaredType::kTensor, type.inner->element}, free_size).tensor());
  }
  Shape shape;
  for (const auto& axis : type.shape.value_or(std::vector<DeclaredType::Axis>(1)))
    shape.push_back(axis.size.value_or(free_size));
  Require(ElementCount(shape) <= 1 << 14, "too slow to fuzz");
  Tensor tensor(type.element, shape);
  if (type.element == DataType::kString) return tensor;
  std::vector<int64_t> values(tensor.size());
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<int64_t>(i + free_size) % 3;
  Convert(DataType::kInt64, values.data(), type.element, tensor.raw(), tensor.size());
  return tensor;
}

// The first poll comes after a tenth of a second.
StopToken::Poll Impatient() {
  return {[](void*) { return true; }};
}

// An internal error is a fault of ours, even though it is caught.
void Accept(const Error& error) {
  if (error.code() == ErrorCode::kFail &&
      std::string_view(error.what()).find("internal error") != std::string_view::npos)
    throw std::logic_error(error.what());
}

void TryToRun(const InferenceSession& session, int64_t free_size) try {
  StopToken stop(nullptr, Impatient());
  RunRequest request{.stop = &stop};
  for (const PortInfo& port : session.inputs()) {
    request.inputs.push_back(port.has_initial ? Array() : ArrayOf(Plausible(port.type, free_size)));
  }
  session.Run(request);
} catch (const Error& error) {
  Accept(error);
}

}  // namespace
}  // namespace ortolan

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) try {
  using namespace ortolan;
  StopToken stop(nullptr, Impatient());
  const LoadOptions options{.threads = 1, .optimize = size % 4 != 0};
  const InferenceSession session(Environment(), {.bytes = {std::as_bytes(std::span(data, size))}}, options, stop);
  const bool has_feeds = !session.input_names().empty();
  for (int64_t free_size = has_feeds ? 0 : 2; free_size <= 2; ++free_size) TryToRun(session, free_size);
  return 0;
} catch (const ortolan::Error& error) {
  ortolan::Accept(error);
  return 0;
}
