// run_model MODEL SIZE...: reads the model's one input of float32 from the standard input, and writes its first output.

#include <ortolan/ortolan.h>

#include <cstdio>
#include <string>
#include <vector>

int main(int count, char** arguments) {
  std::vector<int64_t> shape;
  size_t size = 1;
  for (int i = 2; i < count; ++i) size *= shape.emplace_back(std::stoll(arguments[i]));
  std::vector<float> input(size);
  if (count < 2 || std::fread(input.data(), sizeof(float), size, stdin) != size) return 2;
  try {
    const ortolan::InferenceSession session(ortolan::Environment(), arguments[1]);
    const auto outputs = session.Run({{session.input_names().at(0), ortolan::Array::View(input, shape)}});
    const auto output = outputs.at(session.output_names().at(0)).elements<float>();
    std::fwrite(output.data(), sizeof(float), output.size(), stdout);
  } catch (const ortolan::Error& error) {
    std::fputs(error.what(), stderr);
    return 1;
  }
}
