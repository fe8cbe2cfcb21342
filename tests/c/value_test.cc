#include <cstring>

#include "support.h"

namespace {

struct CountingAllocator : OrtAllocator {
  CountingAllocator() : OrtAllocator{ORT_API_VERSION} {
    Alloc = [](OrtAllocator* self, size_t size) {
      ++static_cast<CountingAllocator*>(self)->live;
      return std::malloc(size);
    };
    Free = [](OrtAllocator* self, void* block) {
      --static_cast<CountingAllocator*>(self)->live;
      std::free(block);
    };
    Info = [](const OrtAllocator* self) -> const OrtMemoryInfo* {
      return static_cast<const CountingAllocator*>(self)->cpu;
    };
  }

  Ort::MemoryInfo cpu = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  int live = 0;
};

}  // namespace

TEST_CASE_FIXTURE(Client, "a tensor uses the caller's memory without a copy") {
  Ort::Value tensor = Tensor(x, {2, 2});
  CHECK(tensor.GetTensorMutableData<float>() == x.data());
  CHECK(&tensor.At<float>({1, 0}) == &x[2]);
  CHECK(tensor.GetTensorSizeInBytes() == 16);
  CHECK(tensor.GetTensorMemoryInfo().GetAllocatorName() == "Cpu");
  CHECK(tensor.GetTypeInfo().GetTensorTypeAndShapeInfo().GetShape() == Ints{2, 2});
  CHECK(CODE_OF(tensor.At<float>({2, 0})) == ORT_INVALID_ARGUMENT);
  CHECK(CODE_OF(Tensor(x, {5})) == ORT_INVALID_ARGUMENT);
  CHECK(CODE_OF(Tensor(x, {-1})) == ORT_INVALID_ARGUMENT);
  CHECK(CODE_OF(Tensor(x, {int64_t{1} << 40, int64_t{1} << 40})) != ORT_OK);
}

TEST_CASE_FIXTURE(Client, "an empty tensor needs no memory") {
  Floats none;
  Ort::Session session = Load("affine");
  CHECK(Apply(session, Tensor(none, {0, 4})).GetTensorTypeAndShapeInfo().GetShape() == Ints{0, 4});
}

TEST_CASE_FIXTURE(Client, "the caller's memory need not be aligned" * doctest::test_suite("ortolan")) {
  alignas(4) char bytes[33];
  std::memcpy(bytes + 1, x.data(), 16);
  const Ints shape = {1, 4};
  const auto at = [&](char* data) {
    return Ort::Value::CreateTensor(cpu, data, 16, shape.data(), 2, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
  };
  Ort::Value input = at(bytes + 1), output = at(bytes + 17);
  const char *input_name = "x", *output_name = "y";
  Load("affine").Run(Ort::RunOptions(), &input_name, &input, 1, &output_name, &output, 1);
  std::memcpy(x.data(), bytes + 17, 16);
  CHECK(x == Floats{3, 5, 7, 9});
}

TEST_CASE_FIXTURE(Client, "a client's allocator gets back all that it gave") {
  CountingAllocator counting;
  {
    const int64_t size = 4;
    const Ort::Value allocated = Ort::Value::CreateTensor<float>(&counting, &size, 1);
    const Ort::Value adopted = Ort::Value::CreateTensor(&counting, counting.Alloc(&counting, 16), 16, &size, 1,
                                                        ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
    const auto name = Load("affine").GetInputNameAllocated(0, &counting);
    CHECK(counting.live == 3);
  }
  CHECK(counting.live == 0);
}

TEST_CASE_FIXTURE(Client, "elements of four bits are packed in pairs") {
  std::vector<uint8_t> packed = {0xF1, 0x87, 0x03};  // 1, -1, 7, -8, 3
  const int64_t size = 5;
  const auto input = Ort::Value::CreateTensor(cpu, packed.data(), 3, &size, 1, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT4);
  Ort::Session session = Load("int4");
  const char *name = "x", *names[] = {"floats", "y"};
  const std::vector<Ort::Value> outputs = session.Run(Ort::RunOptions(), &name, &input, 1, names, 2);
  CHECK(Elements<float>(outputs[0]) == Floats{1, -1, 7, -8, 3});
  CHECK(outputs[1].GetTensorSizeInBytes() == 3);
  CHECK(std::memcmp(outputs[1].GetTensorRawData(), packed.data(), 3) == 0);
}

TEST_CASE_FIXTURE(Client, "strings are written and read in each way") {
  Ort::Value input = StringTensor({"one", "", "three"});
  input.FillStringTensorElement("zwölf", 0);
  std::memcpy(input.GetResizedStringTensorElementBuffer(2, 3), "a\0b", 3);
  Ort::Session session = Load("strings");
  const Ort::Value output = Apply(session, input);
  CHECK(StringsOf(output) == Strings{"zwölf", "", std::string("a\0b", 3)});

  std::string joined(output.GetStringTensorDataLength(), ' ');
  std::vector<size_t> offsets(3);
  output.GetStringTensorContent(joined.data(), joined.size(), offsets.data(), 3);
  CHECK(joined == std::string("zwölfa\0b", 9));
  CHECK(offsets == std::vector<size_t>{0, 6, 6});
  CHECK(CODE_OF(output.GetStringTensorContent(joined.data(), 2, offsets.data(), 3)) != ORT_OK);
  CHECK(CODE_OF(output.GetStringTensorElement(3)) == ORT_INVALID_ARGUMENT);
  CHECK(CODE_OF(Tensor(x, {4}).GetStringTensorDataLength()) != ORT_OK);
}

TEST_CASE_FIXTURE(Client, "sequences pass through a model") {
  std::vector<Ort::Value> items;
  items.push_back(Tensor(x, {4}));
  items.push_back(Tensor(x, {2}));
  Ort::Session session = Load("sequence");
  const Ort::Value output = Apply(session, Ort::Value::CreateSequence(items));
  CHECK(output.GetCount() == 2);
  CHECK(Elements<float>(output.GetValue(1, allocator)) == Floats{1, 2});
  CHECK(output.GetTypeInfo().GetSequenceTypeInfo().GetSequenceElementType().GetONNXType() == ONNX_TYPE_TENSOR);
  CHECK(CODE_OF(output.GetValue(2, allocator)) != ORT_OK);
  CHECK(CODE_OF(output.GetTensorTypeAndShapeInfo()) != ORT_OK);
}

TEST_CASE_FIXTURE(Client, "a classifier's maps come in the order of their keys") {
  Ort::Session session = Load("zip_map");
  const Ort::TypeInfo map = session.GetOutputTypeInfo(0).GetSequenceTypeInfo().GetSequenceElementType();
  CHECK(map.GetMapTypeInfo().GetMapKeyType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING);
  const Ort::Value row = Apply(session, Tensor(x, {2, 2})).GetValue(1, allocator);
  CHECK(StringsOf(row.GetValue(0, allocator)) == Strings{"cat", "dog"});
  CHECK(Elements<float>(row.GetValue(1, allocator)) == Floats{4, 3});
  CHECK(row.GetTypeInfo().GetMapTypeInfo().GetMapValueType().GetTensorTypeAndShapeInfo().GetElementType() ==
        ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
}

TEST_CASE_FIXTURE(Client, "a map is an input") {
  Ort::Session session = Load("dict_vectorizer");
  const Ort::Value map = Ort::Value::CreateMap(StringTensor({"c", "a"}), Tensor(x, {2}));
  CHECK(Elements<float>(Apply(session, map)) == Floats{2, 0, 1});
}

TEST_CASE_FIXTURE(Client, "a tensor stands for an optional that has a value") {
  Ort::Session session = Load("optional");
  const Ort::TypeInfo type = session.GetInputTypeInfo(0);
  CHECK(type.GetONNXType() == ONNX_TYPE_OPTIONAL);
  CHECK(type.GetOptionalTypeInfo().GetOptionalElementType().GetONNXType() == ONNX_TYPE_TENSOR);
  CHECK(Elements<float>(Apply(session, Tensor(x, {4}))) == x);
}

TEST_CASE_FIXTURE(Client, "an empty optional is an output and an input" * doctest::test_suite("ortolan")) {
  Ort::Session session = Load("optional");
  const char *input_name = "x", *output_name = "nothing";
  const Ort::Value input = Tensor(x, {4});
  const Ort::Value nothing = std::move(session.Run(Ort::RunOptions(), &input_name, &input, 1, &output_name, 1)[0]);
  CHECK_FALSE(nothing.HasValue());
  CHECK_FALSE(Apply(session, nothing).HasValue());
}

TEST_CASE_FIXTURE(Client, "a sparse matrix is read back, and multiplied") {
  const Ints shape = {2, 3}, count = {2};
  Floats values = {5, 7};
  Ints coo = {0, 2, 1, 0}, columns = {2, 0}, rows = {0, 1, 2};
  Ort::Value matrix{nullptr};
  SUBCASE("coordinates in the caller's memory") {
    matrix = Ort::Value::CreateSparseTensor(cpu, values.data(), {shape.data(), 2}, {count.data(), 1});
    matrix.UseCooIndices(coo.data(), coo.size());
    CHECK(matrix.GetSparseTensorValues<float>() == values.data());
    CHECK(matrix.GetSparseTensorIndicesTypeShapeInfo(ORT_SPARSE_COO_INDICES).GetShape() == Ints{2, 2});
  }
  SUBCASE("compressed rows, copied") {
    matrix = Ort::Value::CreateSparseTensor<float>(allocator, {shape.data(), 2});
    matrix.FillSparseTensorCsr(cpu, {count.data(), 1, {values.data()}}, columns.data(), 2, rows.data(), 3);
    values = {0, 0}, rows = {9, 9, 9};
    size_t size = 0;
    CHECK(matrix.GetSparseTensorIndicesData<int64_t>(ORT_SPARSE_CSR_OUTER_INDICES, size)[2] == 2);
    CHECK(size == 3);
    CHECK(matrix.GetSparseFormat() == ORT_SPARSE_CSRC);
  }
  CHECK(matrix.IsSparseTensor());
  CHECK(matrix.GetTensorTypeAndShapeInfo().GetShape() == shape);
  CHECK(CODE_OF(matrix.UseCooIndices(coo.data(), coo.size())) != ORT_OK);
  Ort::Session session = Load("sparse");
  CHECK(Elements<float>(Apply(session, matrix)) == Floats{15, 7});
}

TEST_CASE_FIXTURE(Client, "wrong sparse indices are an error of the run" * doctest::test_suite("ortolan")) {
  const Ints shape = {2, 3}, count = {2};
  Ort::Session session = Load("sparse");
  for (auto [columns, rows] : {std::pair<Ints, Ints>{{2, 3}, {0, 1, 2}}, {{2, 0}, {0, 9, 2}}, {{2, 0}, {-1, 1, 2}}}) {
    Ort::Value matrix = Ort::Value::CreateSparseTensor(cpu, x.data(), {shape.data(), 2}, {count.data(), 1});
    matrix.UseCsrIndices(columns.data(), 2, rows.data(), 3);
    CHECK(CODE_OF(Apply(session, matrix)) == ORT_INVALID_ARGUMENT);
  }
}
