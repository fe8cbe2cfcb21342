// Reads handwritten digits: classify FOLDER, where make_model.py has filled the folder.
// It uses onnxruntime's own C++ header: c++ -std=c++17 classify.cc -I HEADERS -lonnxruntime -o classify

#include <onnxruntime_cxx_api.h>

#include <array>
#include <cinttypes>
#include <cstdio>
#include <fstream>
#include <string>
#include <vector>

// The file holds only numbers, commas and brackets.
static std::vector<float> ReadPixels(const std::string& path) {
  std::ifstream file(path);
  std::vector<float> pixels;
  while (file.good()) {
    if (file.peek() >= '0' && file.peek() <= '9') {
      file >> pixels.emplace_back();
    } else {
      file.ignore();
    }
  }
  return pixels;
}

int main(int count, char** arguments) {
  if (count != 2) return std::fputs("usage: classify FOLDER\n", stderr), 2;
  const std::string folder = arguments[1];
  const Ort::Env env;
  Ort::Session session(env, (folder + "/digits.onnx").c_str(), Ort::SessionOptions());

  std::vector<float> pixels = ReadPixels(folder + "/images.json");
  const std::array<int64_t, 2> shape = {static_cast<int64_t>(pixels.size() / 64), 64};
  const auto cpu = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  const auto input = Ort::Value::CreateTensor(cpu, pixels.data(), pixels.size(), shape.data(), shape.size());
  const char* const input_names[] = {"pixels"};
  const char* const output_names[] = {"label", "probabilities"};
  const std::vector<Ort::Value> outputs = session.Run(Ort::RunOptions(), input_names, &input, 1, output_names, 2);

  for (int64_t row = 0; row < shape[0]; ++row) {
    const int64_t digit = outputs[0].GetTensorData<int64_t>()[row];
    std::printf("digit %" PRId64 ", probability %.6f\n", digit, outputs[1].GetTensorData<float>()[row * 10 + digit]);
  }
}
