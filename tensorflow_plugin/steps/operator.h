// How a step of a program runs.
#pragma once

#include <functional>
#include <span>

#include "tensorflow_plugin/schema/program.h"
#include "tensorflow_plugin/steps/tensor.h"

namespace zentf::steps {

// A step owns its inputs: one that nothing else holds or will read says CanOverwrite().
using Inputs = std::span<Tensor>;
using Outputs = std::span<Tensor>;

// Checks the inputs (see Require) and sets every output. Many threads may call it at once.
using Operator = std::function<void(Inputs, Outputs)>;

// One for each operation, in the file of its family.
Operator Make(const schema::Elementwise& elementwise);
Operator Make(const schema::MatMul& matmul);
Operator Make(const schema::MatMulGroup& group);
Operator Make(const schema::Conv& conv);
Operator Make(const schema::ConvChain& chain);
Operator Make(const schema::ConvTranspose& conv);
Operator Make(const schema::Pool& pool);
Operator Make(const schema::Resize& resize);
Operator Make(const schema::Softmax& softmax);
Operator Make(const schema::Reduce& reduce);
Operator Make(const schema::Norm& norm);
Operator Make(const schema::Attention& attention);
Operator Make(const schema::Embedding& embedding);
Operator Make(const schema::Constant& constant);
Operator Make(const schema::Layout& layout);
Operator Make(const schema::Squeeze& squeeze);
Operator Make(const schema::Pack& pack);
Operator Make(const schema::Unpack& unpack);
Operator Make(const schema::StridedSlice& slice);
Operator Make(const schema::Shape& shape);
Operator Make(const schema::Cast& cast);
Operator Make(const schema::Integer& integer);
Operator Make(const schema::List& list);

}  // namespace zentf::steps
