#include "engine/compute/products/matmul.h"

#include <algorithm>
#include <deque>
#include <list>
#include <memory>
#include <vector>

#include "engine/base/error.h"
#include "engine/compute/products/integer_gemm.h"
#include "engine/compute/products/retrieval.h"
#include "engine/compute/weights/scheme.h"
#include "engine/runtime/context.h"
#include "engine/steps/epilogue.h"

namespace zentf::steps {
namespace {

using compute::Gemm;
using compute::Matrix;
using compute::PackedForms;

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

// For a matrix that its recipe has packed.
const compute::PackedMatrix* CodesOrFloats(const Context& context, const schema::MatMul& matmul,
                                           const Tensor& weight, int64_t rows) {
  const auto* codes = weight.as<compute::PackedMatrix>();
  PackedForms* forms = weight.forms();
  if (forms == nullptr || !forms->kept() || context.deterministic() ||
      !KeepsWidenedCopy(matmul.precision, matmul.rows, *codes, rows)) {
    return codes;
  }
  const PackedForms::Matrices& copies = forms->Get(context, {}, [&] {
    return HasRoomForWidenedCopy(*codes) ? PackedForms::Matrices{Widened(context, *codes)}
                                         : PackedForms::Matrices();
  });
  return copies.empty() ? codes : copies.data();
}

// The packed form of a matrix that is to meet `rows` rows, or null if it is to be read as it is.
const compute::PackedMatrix* PackedFor(const Context& context, const schema::MatMul& matmul,
                                       const Tensor& weight, int64_t rows) {
  if (weight.dtype == DType::kPacked) return CodesOrFloats(context, matmul, weight, rows);
  const Matrix b = FirstMatrix(weight, matmul.transpose_b);
  const Scheme scheme = compute::ChooseScheme(matmul.precision, b, rows);
  PackedForms* forms = FormsOf(context, weight, scheme != Scheme());
  if (forms == nullptr || b.columns == 1) return nullptr;
  using Layout = PackedForms::Key::Layout;
  const PackedForms::Key key = {matmul.transpose_b ? Layout::kTransposed : Layout::kMatrix, 1,
                                scheme};
  return forms
      ->Get(context, key,
            [&] { return PackedForms::Matrices{Pack(context, b, Tightened(scheme, b))}; })
      .data();
}

// The product of the first matrix of `a`, with no right operand yet.
Gemm FirstProduct(const schema::MatMul& matmul, const Tensor& a, float* c, int64_t columns,
                  const compute::Epilogue& epilogue) {
  return {.a = FirstMatrix(a, matmul.transpose_a),
          .c = c,
          .c_stride = columns,
          .epilogue = &epilogue,
          .round_a = matmul.precision.bfloat16};
}

bool MultipliesIntegers(const schema::MatMul& matmul, const compute::PackedMatrix& b) {
  return ChooseArithmetic(matmul.precision, matmul.rows, b) == compute::Arithmetic::kIntegers;
}

// The rows that could not be quantised.
std::span<const int64_t> OddRowsOf(const Gemm& gemm) {
  const auto* quantised = gemm.RowsAs<compute::QuantisedRows>();
  return quantised != nullptr ? quantised->integers->odd_rows() : std::span<const int64_t>();
}

// Products of one input with packed weights, which share a launch and that input's integers.
struct Queue {
  SmallVector<Gemm, 3> gemms;
  std::list<compute::IntegerRows> integers;

  compute::QuantisedRows IntegersFor(const Context& context, const Gemm& gemm, RowValues values) {
    for (const compute::IntegerRows& rows : integers) {
      if (rows.Suit(gemm.a, *gemm.b, values)) return {&rows};
    }
    return {&integers.emplace_back(context, gemm.a, *gemm.b, values)};
  }

  void Run(const Context& context) {
    if (!gemms.empty()) compute::MultiplyAll(context, gemms);
    gemms.resize(0);
  }
};

// One product of a step.
class Multiplication {
 public:
  Multiplication(const Context& context, const schema::MatMul& matmul, const Tensor& a,
                 schema::LayerOperands<Tensor> operands)
      : matmul_(matmul),
        a_(a),
        b_(*operands.weights),
        result_(context, ProductShape(matmul, a, b_), matmul.epilogue, operands.epilogue) {}

  // A product with packed weights is only described. Any other runs at once, after those queued.
  void RunOrQueue(const Context& context, Queue& queue) {
    if (result_.empty()) return;
    const Matrix b = FirstMatrix(b_, matmul_.transpose_b);
    Gemm gemm = FirstProduct(matmul_, a_, result_.Allocate(), b.columns, result_.epilogue());
    const int64_t batch = Product(std::span(result_.shape()).first(result_.shape().size() - 2));
    const bool one_b = b_.rank() == 2 || Product(BatchOf(b_)) == 1;
    if (batch > 1 && (!one_b || matmul_.transpose_a)) {
      queue.Run(context);
      return RunBatch(context, gemm, b, batch);
    }
    gemm.a.rows *= batch;
    PrepareOperands(context, gemm, queue);
    if (gemm.b != nullptr && OddRowsOf(gemm).empty()) return queue.gemms.push_back(gemm);
    queue.Run(context);
    if (gemm.b == nullptr) return compute::MultiplyUnpacked(context, gemm, b);
    compute::Multiply(context, gemm);
    RedoOddRows(context, gemm, b);
  }

  // Gives the best k of each row without storing the product, or else returns false.
  bool Retrieve(const Context& context, int64_t k, Outputs outputs) {
    const int64_t columns = result_.shape().back();
    if (result_.empty() || enlarges() || b_.rank() != 2 || matmul_.transpose_a ||
        matmul_.rows != RowValues::kAny || !compute::IsWorthRetrieving(columns, k)) {
      return false;
    }
    Gemm gemm = FirstProduct(matmul_, a_, nullptr, columns, result_.epilogue());
    gemm.a.rows = Product(result_.shape()) / columns;
    Queue queue;
    PrepareOperands(context, gemm, queue);
    if (gemm.b == nullptr || !OddRowsOf(gemm).empty()) return false;
    Dims shape = result_.shape();
    shape.back() = k;
    outputs[0] = Tensor::Allocate(context, DType::kFloat, shape);
    outputs[1] = Tensor::Allocate(context, DType::kInt32, shape);
    return compute::Retrieve(context, gemm, k, outputs[0].as<float>(), outputs[1].as<int32_t>());
  }

  bool enlarges() const { return result_.enlarges(); }
  Tensor Finish() { return result_.Finish(); }

 private:
  // Packs b if it is a weight, and brings a to the number format that b is multiplied in.
  void PrepareOperands(const Context& context, Gemm& gemm, Queue& queue) {
    gemm.b = PackedFor(context, matmul_, b_, gemm.a.rows);
    gemm.original = FirstMatrix(b_, matmul_.transpose_b);
    if (gemm.b != nullptr && MultipliesIntegers(matmul_, *gemm.b)) {
      gemm.rows = queue.IntegersFor(context, gemm, compute::AsIntegers(matmul_.rows, *gemm.b));
    } else if (matmul_.rows == RowValues::kCast) {
      cast_ = ToFloat(context, Convert(context, a_, DType::kInt8));
      gemm.a.data = cast_.data;
    }
  }

  // In floats. A matrix that is only kept rotated follows a norm, so NaN or 0 is right already.
  void RedoOddRows(const Context& context, const Gemm& gemm, const Matrix& b) const {
    const bool is_packed = b_.dtype == DType::kPacked;
    if (is_packed && gemm.b->rotated) return;
    for (const int64_t row : OddRowsOf(gemm)) {
      Gemm one = gemm;
      one.a = gemm.a.Block({row, row + 1}, {0, gemm.a.columns});
      one.c += row * gemm.c_stride;
      one.first_row = row;
      one.rows = compute::MatrixRows();
      is_packed ? compute::Multiply(context, one) : compute::MultiplyUnpacked(context, one, b);
    }
  }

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
    const double all_cycles = cycles * static_cast<double>(batch);
    const Team team = context.TeamFor(all_cycles);
    const int threads = team.ThreadsFor(all_cycles);
    const double together = static_cast<double>(batch) / team.ThreadsFor(cycles);
    if (batch < 4 * int64_t{threads} && together < static_cast<double>(CeilDiv(batch, threads)))
      return run(context, {0, batch});
    context.ParallelRanges(batch, cycles, run);
  }

  const schema::MatMul& matmul_;
  const Tensor& a_;
  const Tensor& b_;
  Result result_;
  Tensor cast_;
};

// For products with packed weights, as a recurrent cell has them.
Action PrepareProducts(const Context& context, const std::vector<schema::MatMul>& members,
                       Tensors inputs, Tensors outputs) {
  const auto [a, layers] = OperandsOf(members, inputs);
  const auto epilogues = std::make_shared<compute::Epilogue[]>(members.size());
  SmallVector<Gemm, 3> gemms;
  for (size_t i = 0; i < members.size(); ++i) {
    const schema::MatMul& matmul = members[i];
    const Tensor& b = *layers[i].weights;
    const Tensor& c = outputs[i];
    const Tensors operands = layers[i].epilogue;
    if (!AreFloats(operands) || b.rank() != 2 || matmul.transpose_a || c.size() == 0 ||
        c.shape != ProductShape(matmul, a, b)) {
      return nullptr;
    }
    epilogues[i] = compute::Epilogue(matmul.epilogue, ViewsOf(&c.shape, operands));
    Gemm gemm = FirstProduct(matmul, a, c.as<float>(), c.shape.back(), epilogues[i]);
    gemm.a.rows = c.size() / gemm.c_stride;
    gemm.b = PackedFor(context, matmul, b, gemm.a.rows);
    if (gemm.b == nullptr || matmul.rows == RowValues::kCast || MultipliesIntegers(matmul, *gemm.b))
      return nullptr;
    gemm.original = FirstMatrix(b, matmul.transpose_b);
    gemms.push_back(gemm);
  }
  if (!std::ranges::all_of(gemms, compute::PanelCalls::Suit) ||
      compute::NeedsPlanning(context, gemms)) {
    return [gemms, epilogues](const Context& context) { compute::MultiplyAll(context, gemms); };
  }
  const auto products =
      std::make_shared<std::list<compute::PanelCalls>>(gemms.begin(), gemms.end());
  return [products, epilogues](const Context& /*context*/) {
    for (compute::PanelCalls& product : *products) product.Run();
  };
}

}  // namespace

Operator Make(const schema::MatMul& matmul) {
  return [matmul](const Context& context, Inputs inputs, Outputs outputs) {
    const auto [a, layer] = OperandsOf(matmul, inputs);
    Multiplication product(context, matmul, a, layer);
    Queue queue;
    product.RunOrQueue(context, queue);
    queue.Run(context);
    outputs[0] = product.Finish();
  };
}

Operator Make(const schema::MatMulGroup& group) {
  return [group](const Context& context, Inputs inputs, Outputs outputs) {
    const auto [a, layers] = OperandsOf(group.members, inputs);
    std::deque<Multiplication> products;
    Queue queue;
    for (size_t i = 0; i < layers.size(); ++i)
      products.emplace_back(context, group.members[i], a, layers[i]).RunOrQueue(context, queue);
    queue.Run(context);
    for (size_t i = 0; i < products.size(); ++i) outputs[i] = products[i].Finish();
  };
}

Operator Make(const schema::GatedMatMul& both) {
  return [both](const Context& context, Inputs inputs, Outputs outputs) {
    const auto operands = OperandsOf(both, inputs);
    Multiplication gate(context, both.gate, operands.a, operands.gate);
    Queue queue;
    gate.RunOrQueue(context, queue);
    if (gate.enlarges()) queue.Run(context);  // Finish then reads the product.
    std::vector<Tensor> epilogue(operands.gated.epilogue.begin(), operands.gated.epilogue.end());
    epilogue.push_back(gate.Finish());
    Multiplication gated(context, both.gated, operands.a, {operands.gated.weights, epilogue});
    gated.RunOrQueue(context, queue);
    queue.gemms.size() == 2 ? compute::MultiplyGated(context, queue.gemms[0], queue.gemms[1])
                            : queue.Run(context);
    outputs[0] = gated.Finish();
  };
}

Operator Make(const schema::MatMulTop& top) {
  const Operator select = Make(schema::TopK{true, top.dtype});
  return [top, select](const Context& context, Inputs inputs, Outputs outputs) {
    const auto [factors, k] = OperandsOf(top, inputs);
    Multiplication product(context, top.product, factors.a, factors.layer);
    if (k.rank() == 0 && product.Retrieve(context, IntegerOf(k, "k"), outputs)) {
      outputs[1] = Convert(context, outputs[1], top.dtype);
      return;
    }
    Queue queue;
    product.RunOrQueue(context, queue);
    queue.Run(context);
    Tensor operands[] = {product.Finish(), k};
    select(context, operands, outputs);
  };
}

Preparer MakePreparer(const schema::MatMul& matmul) {
  return MakePreparer(schema::MatMulGroup{{matmul}});
}

Preparer MakePreparer(const schema::MatMulGroup& group) {
  return [group](const Context& context, const Places& places) {
    return PrepareProducts(context, group.members, places.inputs, places.outputs);
  };
}

}  // namespace zentf::steps
