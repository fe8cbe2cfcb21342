#include "ops/ml/feature_lists.h"

#include <algorithm>

#include "ops/common/family.h"
#include "ops/ml/tables.h"

namespace ortolan {

Scaler::Scaler(const Attributes& attributes)
    : offsets(ListOf(attributes, "offset", DataType::kFloat32)),
      scales(ListOf(attributes, "scale", DataType::kFloat32)) {
  const int64_t size = std::max({offsets.size(), scales.size(), int64_t{1}});
  const auto spread = [&](Tensor& list, float otherwise) {
    if (list.size() <= 1)
      list = Dense(Context(), (list.size() == 1 ? list : Tensor::Scalar(otherwise)).BroadcastTo({size}));
  };
  spread(offsets, 0);
  spread(scales, 1);
  Require(offsets.size() == scales.size(), "has {} offsets but {} scales", offsets.size(), scales.size());
}

void Scaler::Infer(Shapes& io) const {
  io.Out(0) = {DataType::kFloat32, io.In(0).shape};
  RequireNumbers(io);
  Require(scales.size() == 1 || (io.Rank(0) > 0 && MayEqual(io.Shape(0).back(), scales.size())),
          "needs {} features in each row, got {}", scales.size(), io.In(0));
}

void Scaler::Run(Call& call) const {
  const Tensor& given = call.In(0);
  const Tensor input =
      given.type() == DataType::kFloat64 ? given : Converted(call.context(), given, DataType::kFloat32);
  Tensor output = call.Out(0);
  const int64_t period = scales.size();
  Dispatch<float, double>(input.type(), [&]<class T> {
    ForEachRun(call.context(), input.size(), period,
               [period, x = input.data<T>(), y = output.data<float>(), offset = offsets.data<float>(),
                scale = scales.data<float>()](int64_t first) {
                 for (int64_t i = 0; i < period; ++i)
                   y[first + i] = static_cast<float>((x[first + i] - offset[i]) * scale[i]);
               });
  });
}

Imputer::Imputer(const Attributes& attributes)
    : floats(FirstList(attributes, {"imputed_value_floats"})),
      integers(FirstList(attributes, {"imputed_value_int64s"})),
      missing_float(attributes.Float("replaced_value_float", 0)),
      missing_integer(attributes.Int("replaced_value_int64", 0)) {}

void Imputer::Infer(Shapes& io) const {
  io.Out(0) = io.In(0);
  RequireNumbers(io);
  const bool real = IsFloat(io.Type(0));
  Require(IsNumber((real ? floats : integers).type()), "needs \"imputed_value_{}\" for {}", real ? "floats" : "int64s",
          io.In(0));
}

// As in onnxruntime, the values repeat through all elements if there are as many as the second axis is long, whatever
// axes follow that. Otherwise the first value serves every element.
void Imputer::Run(Call& call) const {
  const Tensor& input = call.In(0);
  const Tensor values = Converted(call.context(), IsFloat(input.type()) ? floats : integers, input.type());
  Tensor output = call.Out(0);
  const int64_t features = input.rank() < 2 ? input.size() : input.dim(1);
  const int64_t period = values.size() == features ? values.size() : 1;
  Dispatch<float, double, int32_t, int64_t>(input.type(), [&]<class T> {
    const auto missing = std::is_integral_v<T> ? static_cast<T>(missing_integer) : static_cast<T>(missing_float);
    ForEachRun(call.context(), input.size(), period,
               [period, missing, x = input.data<T>(), y = output.data<T>(), imputed = values.data<T>()](int64_t first) {
                 for (int64_t i = 0; i < period; ++i) {
                   const T value = x[first + i], substitute = imputed[i];
                   y[first + i] = (value == missing) | ((value != value) & (missing != missing)) ? substitute : value;
                 }
               });
  });
}

}  // namespace ortolan
