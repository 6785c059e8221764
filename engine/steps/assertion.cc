#include <algorithm>
#include <cstdio>
#include <string>

#include "engine/base/error.h"
#include "engine/steps/map.h"
#include "engine/steps/operator.h"

namespace zentf::steps {
namespace {

std::string Summary(const Context& context, const Tensor& tensor, int64_t most) {
  const int64_t count = most < 0 ? tensor.size() : std::min(most, tensor.size());
  const bool floating = IsFloating(tensor.dtype);
  const Tensor wide =
      Convert(context, tensor.View({count}), floating ? DType::kFloat : DType::kInt64);
  std::string text;
  for (int64_t i = 0; i < count; ++i) {
    char number[32] = "";
    if (floating) std::snprintf(number, sizeof(number), "%g", wide.as<float>()[i]);
    text += StrCat(i > 0 ? " " : "", floating ? number : std::to_string(wide.as<int64_t>()[i]));
  }
  return count < tensor.size() ? text + "..." : text;
}

}  // namespace

Operator Make(const schema::Assert& assertion) {
  return [assertion](const Context& context, Inputs inputs, Outputs outputs) {
    Tensor& condition = inputs[0];
    Require(condition.dtype == DType::kBool && condition.rank() == 0,
            "In[0] should be a scalar: ", condition.shape);
    if (*condition.as<Truth>() == 0) {
      std::string text = assertion.texts[0];
      for (size_t i = 1; i < inputs.size(); ++i)
        text += Summary(context, inputs[i], assertion.summarize) + assertion.texts[i];
      Reject("assertion failed: ", text);
    }
    outputs[0] = std::move(condition);
  };
}

}  // namespace zentf::steps
