// A C++ program that uses Ortolan itself and also embeds Python, whose own Ortolan comes and goes meanwhile.
// Python also exports a PyTorch model, which C++ runs once the interpreter is gone.
//   host DIGITS_MODEL        (samples/digits/make_model.py writes one)

#include <ortolan/ortolan.h>
#include <pybind11/embed.h>

#include <cinttypes>
#include <cstdio>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

void Classify(const ortolan::InferenceSession& session, const char* when) {
  const std::vector<float> pixels(64, 8);
  const auto outputs = session.Run({{"pixels", ortolan::Array::View(pixels, {1, 64})}});
  std::fprintf(stderr, "C++ %s: digit %" PRId64 "\n", when, outputs.at("label").elements<int64_t>()[0]);
}

void ClassifyInPython(const char* model) {
  pybind11::globals()["model"] = model;
  pybind11::exec(R"(
      import sys, ortolan
      session = ortolan.InferenceSession(model)
      print("Python: digit", session.run(["label"], {"pixels": [[8.0] * 64]})[0][0], file=sys.stderr)
  )");
}

std::string ExportFromPyTorch() {
  pybind11::exec(R"(
      import torch
      network = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
      example = torch.tensor([[1.0, 2.0, 3.0]])
      print(f"PyTorch: value {network(example).item():.6f}", file=sys.stderr)
  )");
  const pybind11::dict names = pybind11::globals();
  return pybind11::module_::import("ortolan.training")
      .attr("export")(names["network"], names["example"])
      .cast<std::string>();
}

void RunExported(const std::string& model) {
  const ortolan::InferenceSession session(ortolan::Environment(), std::as_bytes(std::span(model)));
  const std::vector<float> example = {1, 2, 3};
  const auto outputs = session.Run({{"input", ortolan::Array::View(example, {1, 3})}});
  std::fprintf(stderr, "C++ on the export: value %.6f\n", outputs.at("output").elements<float>()[0]);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: host DIGITS_MODEL");
  const ortolan::InferenceSession session(ortolan::Environment(), argv[1]);
  Classify(session, "before Python");
  std::string exported;
  {
    const pybind11::scoped_interpreter interpreter;
    ClassifyInPython(argv[1]);
    exported = ExportFromPyTorch();
  }
  Classify(session, "after Python");
  RunExported(exported);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
