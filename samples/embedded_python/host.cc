// A C++ program that uses Ortolan itself and also embeds Python, whose own Ortolan comes and goes meanwhile.
//   host DIGITS_MODEL        (samples/digits/make_model.py writes one)

#include <ortolan/ortolan.h>
#include <pybind11/embed.h>

#include <cinttypes>
#include <cstdio>
#include <stdexcept>
#include <vector>

namespace {

void Classify(const ortolan::InferenceSession& session, const char* when) {
  const std::vector<float> pixels(64, 8);
  const auto outputs = session.Run({{"pixels", ortolan::Array::View(pixels, {1, 64})}});
  std::fprintf(stderr, "C++ %s: digit %" PRId64 "\n", when, outputs.at("label").elements<int64_t>()[0]);
}

void ClassifyInPython(const char* model) {
  const pybind11::scoped_interpreter interpreter;
  pybind11::globals()["model"] = model;
  pybind11::exec(R"(
      import sys, ortolan
      session = ortolan.InferenceSession(model)
      print("Python: digit", session.run(["label"], {"pixels": [[8.0] * 64]})[0][0], file=sys.stderr)
  )");
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: host DIGITS_MODEL");
  const ortolan::InferenceSession session(ortolan::Environment(), argv[1]);
  Classify(session, "before Python");
  ClassifyInPython(argv[1]);
  Classify(session, "after Python");
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
