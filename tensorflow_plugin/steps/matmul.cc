#include "tensorflow_plugin/compute/matmul.h"

#include <algorithm>
#include <deque>

#include "tensorflow_plugin/base/error.h"
#include "tensorflow_plugin/runtime/context.h"
#include "tensorflow_plugin/steps/epilogue.h"

namespace zentf::steps {
namespace {

using compute::Gemm;
using compute::Matrix;
using compute::PackedForms;

// Smaller matrices stay in the cache, so compressing them would only lose accuracy.
constexpr int64_t kLeastCompressedWeights = int64_t{1} << 16;
constexpr int64_t kLeastCompressedSide = 64;

// A layer this much wider than deep scores a vocabulary. Nothing after it averages out its errors.
constexpr int64_t kVocabularyRatio = 16;

// How to store `b`, which is to meet `rows` rows.
WeightFormat FormatFor(const schema::MatMul& matmul, const Matrix& b, int64_t rows) {
  const bool large = b.rows * b.columns >= kLeastCompressedWeights &&
                     std::min(b.rows, b.columns) >= kLeastCompressedSide;
  const WeightFormat asked = matmul.weights;
  if (large && asked != WeightFormat::kFloat) {
    if (b.columns < kVocabularyRatio * b.rows) return asked;
    return asked == WeightFormat::kInt4 ? WeightFormat::kInt8 : WeightFormat::kBFloat16;
  }
  // Without native products, bfloat16 pays only where reading the weights is the limit.
  const bool pays = compute::PairsPay(b.rows, b.columns) || (large && rows <= 32);
  return matmul.bfloat16 && pays ? WeightFormat::kBFloat16 : WeightFormat::kFloat;
}

Matrix FirstMatrix(const Tensor& tensor, bool transposed) {
  const int64_t columns = tensor.shape.back();
  const Matrix matrix = {tensor.data, tensor.shape[tensor.rank() - 2], columns, columns, 1,
                         tensor.dtype};
  return transposed ? matrix.Transposed() : matrix;
}

Dims BatchOf(const Tensor& tensor) { return {tensor.shape.begin(), tensor.shape.end() - 2}; }

Dims ProductShape(const schema::MatMul& matmul, const Tensor& a, const Tensor& b) {
  if (matmul.matrices_only) {
    Require(a.rank() == b.rank(), "In[0] and In[1] has different ndims: ", a.shape, " vs. ",
            b.shape, ", and they must be matrices");
    Require(a.rank() == 2, "In[0] and In[1] ndims must be == 2: ", a.rank(),
            ". The operands must be matrices, not ", a.shape, " and ", b.shape);
  }
  Require(a.rank() >= 2 && b.rank() >= 2, "In[", a.rank() < 2 ? 0 : 1,
          "] ndims must be >= 2. The operands must be matrices, not ", a.shape, " and ", b.shape);
  const Matrix left = FirstMatrix(a, matmul.transpose_a);
  const Matrix right = FirstMatrix(b, matmul.transpose_b);
  Require(left.columns == right.rows, "Matrix size-incompatible: In[0]: ", a.shape,
          ", In[1]: ", b.shape);
  Dims shape = BatchOf(a);
  Require(!matmul.same_batch || shape == BatchOf(b), "Expected dimensions ", shape, " but got ",
          BatchOf(b));
  if (b.rank() > 2) {
    try {
      shape = Broadcast(shape, BatchOf(b));
    } catch (const InvalidArgument&) {
      Reject("In[0] and In[1] must have compatible batch dimensions: ", a.shape, " vs. ", b.shape);
    }
  }
  shape.push_back(left.rows);
  shape.push_back(right.columns);
  return shape;
}

// One product of a step.
class Multiplication {
 public:
  // `inputs` starts with b.
  Multiplication(const Context& context, const schema::MatMul& matmul, const Tensor& a,
                 Inputs inputs)
      : matmul_(matmul),
        a_(a),
        b_(inputs[0]),
        result_(context, ProductShape(matmul, a, b_), matmul.epilogue, inputs.subspan(1)) {}

  // A product with packed weights is only described, so that several can share one launch.
  void RunOrQueue(const Context& context, SmallVector<Gemm, 3>& queue) {
    if (result_.empty()) return;
    const Matrix b = FirstMatrix(b_, matmul_.transpose_b);
    Gemm gemm = {.a = FirstMatrix(a_, matmul_.transpose_a),
                 .c = result_.Allocate(),
                 .c_stride = b.columns,
                 .epilogue = &result_.epilogue(),
                 .round_a = matmul_.bfloat16};
    const int64_t batch = Product(std::span(result_.shape()).first(result_.shape().size() - 2));
    const bool one_b = b_.rank() == 2 || Product(BatchOf(b_)) == 1;
    if (batch > 1 && (!one_b || matmul_.transpose_a)) return RunBatch(context, gemm, b, batch);
    gemm.a.rows *= batch;
    const WeightFormat format = FormatFor(matmul_, b, gemm.a.rows);
    if (FormsOf(context, b_, format != WeightFormat::kFloat) == nullptr || b.columns == 1) {
      return compute::MultiplyUnpacked(context, gemm, b);
    }

    using Layout = PackedForms::Key::Layout;
    const PackedForms::Key key = {matmul_.transpose_b ? Layout::kTransposed : Layout::kMatrix, 1,
                                  format};
    gemm.b = b_.forms->Get(key, [&] { return PackedForms::Matrices{Pack(context, b, key.format)}; })
                 .data();
    queue.push_back(gemm);
  }

  Tensor Finish() { return result_.Finish(); }

 private:
  void RunBatch(const Context& context, const Gemm& first, const Matrix& b, int64_t batch) const {
    const Dims shape(result_.shape().begin(), result_.shape().end() - 2);
    const Dims a_strides = BroadcastStrides(BatchOf(a_), shape.size());
    const Dims b_strides = BroadcastStrides(BatchOf(b_), shape.size());
    if (compute::IsTiny(first.a, b) && a_strides == b_strides && Product(BatchOf(a_)) == batch) {
      return compute::MultiplyTiny(context, first, b, batch);
    }
    const auto run = [&](const Context& context, Range range) {
      for (int64_t i = range.begin; i < range.end; ++i) {
        Gemm gemm = first;
        gemm.a.data = a_.as<float>() + OffsetOf(i, shape, a_strides) * first.a.rows * b.rows;
        gemm.first_row = i * first.a.rows;
        gemm.c += gemm.first_row * b.columns;
        Matrix right = b;
        right.data =
            b_.as<char>() + OffsetOf(i, shape, b_strides) * b.rows * b.columns * SizeOf(b.dtype);
        // The next matrix comes from afar, and packing it would wait for every line.
        gemm.upcoming = static_cast<const char*>(right.data) + b.rows * b.columns * SizeOf(b.dtype);
        compute::MultiplyUnpacked(context, gemm, right);
      }
    };
    // One matrix to a task, unless that would leave threads idle.
    const double cycles = 300 + compute::ProductCycles(first.a.rows + 16, b.rows, b.columns);
    const int threads = context.ThreadsFor(cycles * static_cast<double>(batch));
    if (batch % threads != 0 && batch < 4 * int64_t{threads} &&
        context.ThreadsFor(cycles) == threads)
      return run(context, {0, batch});
    context.ParallelRanges(batch, cycles, run);
  }

  const schema::MatMul& matmul_;
  const Tensor& a_;
  const Tensor& b_;
  Result result_;
};

}  // namespace

Operator Make(const schema::MatMul& matmul) {
  return [matmul](const Context& context, Inputs inputs, Outputs outputs) {
    Multiplication product(context, matmul, inputs[0], inputs.subspan(1));
    SmallVector<Gemm, 3> queue;
    product.RunOrQueue(context, queue);
    compute::MultiplyAll(context, queue);
    outputs[0] = product.Finish();
  };
}

Operator Make(const schema::MatMulGroup& group) {
  return [group](const Context& context, Inputs inputs, Outputs outputs) {
    const Tensor& a = Take(inputs, 1)[0];
    std::deque<Multiplication> products;
    SmallVector<Gemm, 3> queue;
    for (const schema::MatMul& member : group.members) {
      products.emplace_back(context, member, a, Take(inputs, 1 + EpilogueInputs(member.epilogue)))
          .RunOrQueue(context, queue);
    }
    compute::MultiplyAll(context, queue);
    for (size_t i = 0; i < products.size(); ++i) outputs[i] = products[i].Finish();
  };
}

}  // namespace zentf::steps
