#include "onnx/reader.h"

#include <algorithm>
#include <optional>
#include <unordered_map>

#include "base/error.h"
#include "onnx/importer.h"
#include "onnx/ort/ort_format.h"
#include "onnx/proto.h"

namespace ortolan {
namespace {

std::string FirstBytes(onnx::Stream& stream) {
  std::string start(std::min<uint64_t>(stream.size(), 64), '\0');
  stream.Read(0, std::as_writable_bytes(std::span(start)));
  return start;
}

// An .ort file starts with a small 32-bit offset and then "ORTM". The offset's zero bytes tell it from an ONNX file
// whose producer is named "ORTModule".
bool IsOrtFormat(std::string_view start) {
  using std::string_view_literals::operator""sv;
  return start.size() >= 8 && start.substr(2, 6) == "\0\0ORTM"sv;
}

// Recognises, by their first bytes, the files that people load by mistake.
std::optional<std::string_view> Mistake(std::string_view start) {
  const auto has_at = [&](size_t offset, std::string_view text) {
    return start.size() >= offset && start.substr(offset).starts_with(text);
  };
  const size_t text = start.find_first_not_of(" \t\r\n\xef\xbb\xbf");
  if (start.empty()) return "it is empty";
  if (has_at(0, "version https://git-lfs")) return "it is a Git LFS pointer; `git lfs pull` fetches the real file";
  if (has_at(0, "PK\3\4"))
    return "it is a zip archive, as a PyTorch checkpoint is; torch.onnx.export makes ONNX of that";
  if (has_at(0, "\x1f\x8b")) return "it is compressed with gzip; unpack it first";
  if (has_at(0, "\x89HDF")) return "it is an HDF5 file, as Keras saves; tf2onnx makes ONNX of that";
  if (has_at(0, "GGUF")) return "it is a GGUF file";
  if (has_at(4, "TFL3")) return "it is a TensorFlow Lite model; tf2onnx makes ONNX of that";
  if (has_at(8, "{\"")) return "it is a safetensors file, which holds weights and no graph";
  if (start.size() > 1 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5) return "it is a Python pickle";
  if (has_at(text, "<")) return "it is HTML or XML, such as a web page saved in place of the model";
  if (has_at(text, "{")) return "it is JSON";
  return std::nullopt;
}

onnx::ModelProto ParseModel(onnx::Stream stream, const ModelSource& source, std::vector<File::Stamp>& files,
                            const Context& context, WeightLoader* loader) {
  const std::string start = FirstBytes(stream);
  onnx::TensorReader tensors(source, files, context, loader);
  if (IsOrtFormat(start)) return onnx::ParseOrtModel(stream, tensors, context);
  try {
    return onnx::ParseModel(onnx::Fields(stream), tensors, context);
  } catch (const Error& error) {
    const auto mistake = error.code() == ErrorCode::kInvalidProtobuf ? Mistake(start) : std::nullopt;
    if (mistake) Fail(ErrorCode::kInvalidProtobuf, "this is no ONNX model: {}", *mistake);
    throw;
  }
}

Tensor Aligned(const Tensor& tensor) { return tensor.aligned() ? tensor : tensor.Clone(); }

// A file may have a tensor at any offset. Gather only moves bytes, so the tables that it alone reads can stay mapped.
void AlignConstants(Graph& graph) {
  const auto align = [](Edge* edge) {
    if (edge != nullptr && edge->constant) edge->constant = Aligned(edge->constant);
  };
  std::ranges::for_each(graph.outputs(), align);
  for (const Node& node : graph.nodes) {
    for (size_t input = node.op == "Gather" ? 1 : 0; input < node.inputs.size(); ++input) align(node.inputs[input]);
    for (const Body& body : node.bodies) AlignConstants(*body.graph);
  }
}

std::vector<Port> InputsOf(const onnx::ModelProto& model) {
  std::unordered_map<std::string_view, const Tensor*> initializers;
  for (const auto& [name, tensor] : model.graph.initializers) initializers.emplace(name, &tensor);
  std::vector<Port> inputs;
  for (const Port& input : model.graph.inputs) {
    const auto found = initializers.find(input.name);
    // Before IR version 4 every initializer had to be listed as an input, and none could be overridden.
    if (found != initializers.end() && model.metadata.ir_version < 4) continue;
    inputs.push_back(input);
    if (found != initializers.end()) inputs.back().initial = Aligned(*found->second);
  }
  return inputs;
}

}  // namespace

DeclaredType Declare(const ValueInfo& info) {
  if (info.type == DataType::kUnknown) return {};
  DeclaredType type{DeclaredType::kTensor, info.type};
  if (!info.shape) return type;
  auto& axes = type.shape.emplace();
  for (const Dim& dim : *info.shape) axes.push_back({dim.known() ? std::optional(dim.value()) : std::nullopt});
  return type;
}

Signature ReadModel(const ModelSource& source, Graph& graph, const Context& context, WeightLoader* loader) {
  Signature signature;
  const auto file = source.path ? std::make_shared<File>(*source.path) : nullptr;
  if (file) signature.files.push_back(file->stamp());
  signature.has_own_file = file != nullptr;
  const onnx::ModelProto model = ParseModel(file ? onnx::Stream(*file) : onnx::Stream(source.bytes.view), source,
                                            signature.files, context, loader);
  signature.inputs = InputsOf(model);
  signature.outputs = model.graph.outputs;
  signature.inner_values = model.graph.inner_values;
  signature.metadata = model.metadata;
  onnx::Import(model, signature.inputs, graph, context);
  if (source.map_weights) AlignConstants(graph);
  return signature;
}

}  // namespace ortolan
