// Folds, running sums and the places of extremes.
#include <algorithm>
#include <functional>
#include <limits>
#include <type_traits>

#include "engine/compute/reductions/sampling.h"
#include "engine/steps/layout.h"
#include "engine/steps/map.h"

namespace zentf::steps {
namespace {

// A tensor as [outer, count, inner], around one axis.
struct Along {
  Along(const Dims& shape, size_t axis)
      : outer(ProductBefore(shape, axis)),
        count(shape[axis]),
        inner(Product(std::span(shape).subspan(axis + 1))) {}

  // Calls visit(first, result) for each line along the axis: the offset of its first element, and
  // its number among the lines.
  void ForEachLine(const Context& context, const auto& visit) const {
    context.ParallelRanges(outer * inner, 2 * static_cast<double>(count) + 4, [&](Range lines) {
      int64_t first = lines.begin / inner * count * inner;
      for (int64_t line = lines.begin, at = line % inner; line < lines.end; ++line) {
        visit(first + at, line);
        if (++at == inner) at = 0, first += count * inner;
      }
    });
  }

  // The same for runs of adjacent lines, whose elements lie side by side: visit(first, line,
  // width).
  void ForEachStrip(const Context& context, const auto& visit) const {
    constexpr int64_t kWidth = 1024;  // A row of it stays in L1 for the next.
    const int64_t strips = CeilDiv(inner, kWidth);
    const auto cycles = static_cast<double>(count * std::min(inner, kWidth) + 4);
    context.ParallelRanges(outer * strips, cycles, [&](Range some) {
      for (int64_t strip = some.begin; strip < some.end; ++strip) {
        const int64_t block = strips == 1 ? strip : strip / strips;
        const int64_t at = (strip - block * strips) * kWidth;
        visit(block * count * inner + at, block * inner + at, std::min(kWidth, inner - at));
      }
    });
  }

  const int64_t outer, count, inner;
};

void WithScanned(DType dtype, const auto& use) {
  WithElement<float, int32_t, int64_t, Truth>(dtype, use, "Cannot scan a tensor of ",
                                              NameOf(dtype));
}

template <typename T>
Tensor ReduceAxis(const Context& context, const Tensor& input, size_t axis, T identity,
                  auto combine) {
  Dims shape = input.shape;
  shape[axis] = 1;
  Tensor output = Tensor::Allocate(context, input.dtype, shape);
  if (output.size() == 0) return output;
  const Along along(input.shape, axis);
  along.ForEachStrip(context, [&](int64_t first, int64_t line, int64_t width) {
    const T* from = input.as<T>() + first;
    T* totals = output.as<T>() + line;
    if (along.inner == 1) {
      T total = identity;
      for (const T* end = from + along.count; from != end; ++from) total = combine(total, *from);
      *totals = total;
      return;
    }
    std::fill_n(totals, width, identity);
    for (int64_t i = 0; i < along.count; ++i, from += along.inner)
      std::transform(totals, totals + width, from, totals, combine);
  });
  return output;
}

Tensor ReduceAxis(const Context& context, const Tensor& input, size_t axis,
                  schema::DynamicReduce::Kind kind) {
  Tensor output;
  WithScanned(input.dtype, [&]<typename T>(T) {
    using enum schema::DynamicReduce::Kind;
    constexpr T kHighest = std::is_same_v<T, Truth> ? 1 : std::numeric_limits<T>::max();
    const auto least = [](T a, T b) { return std::min(a, b); };
    const auto most = [](T a, T b) { return std::max(a, b); };
    output = kind == kSum ? ReduceAxis<T>(context, input, axis, 0, Wrapping<std::plus<>>())
             : kind == kProduct
                 ? ReduceAxis<T>(context, input, axis, 1, Wrapping<std::multiplies<>>())
             : kind == kMin
                 ? ReduceAxis<T>(context, input, axis, kHighest, least)
                 : ReduceAxis<T>(context, input, axis, std::numeric_limits<T>::lowest(), most);
  });
  return output;
}

template <typename T>
int64_t IndexOfExtreme(const T* values, const Along& along, bool least) {
  if constexpr (std::is_same_v<T, float>) {
    if (!least && along.inner == 1) return compute::IndexOfMaximum(std::span(values, along.count));
  }
  int64_t best = 0;
  T extreme = least ? std::numeric_limits<T>::max() : std::numeric_limits<T>::lowest();
  for (int64_t i = 0; i < along.count; ++i, values += along.inner) {
    if (least ? *values < extreme : *values > extreme) extreme = *values, best = i;
  }
  return best;
}

size_t ScanAxis(const Tensor& axis, const Tensor& input, const char* not_scalar,
                const char* expected) {
  Require(axis.rank() == 0, not_scalar, axis.shape);
  const int64_t index = IntegerOf(axis, "The axis");
  Require(index >= -input.rank() && index < input.rank(), expected, " in the range [",
          -input.rank(), ", ", input.rank(), "), but got ", index);
  return AxisIn(index, input.rank());
}

}  // namespace

Operator Make(const schema::DynamicReduce& reduce) {
  return [reduce](const Context& context, Inputs inputs, Outputs outputs) {
    Tensor folded = inputs[0];
    const int rank = folded.rank();
    Dims named(rank);
    for (const int64_t axis : IntegersOf(inputs[1])) {
      Require(axis >= -rank && axis < rank, "Invalid reduction dimension (", axis,
              " for input with ", rank, " dimension(s)");
      Require(named[AxisIn(axis, rank)]++ == 0,
              "Invalid reduction arguments: Axes contains duplicate dimension: ", axis);
    }
    Dims shape;
    for (int axis = rank - 1; axis >= 0; --axis) {
      if (named[axis] != 0 && folded.shape[axis] != 1)
        folded = ReduceAxis(context, folded, axis, reduce.kind);
      if (named[axis] == 0 || reduce.keep_dims) shape.insert(0, folded.shape[axis]);
    }
    outputs[0] = folded.View(shape);
  };
}

Operator Make(const schema::ArgExtreme& extreme) {
  return [extreme](const Context& context, Inputs inputs, Outputs outputs) {
    const Tensor& input = inputs[0];
    const size_t axis =
        ScanAxis(inputs[1], input,
                 "dim must be a scalar, but received tensor of shape: ", "Expected dimension");
    Require(input.shape[axis] > 0, "Reduction axis ", IntegerOf(inputs[1], "The axis"),
            " is empty in shape ", input.shape);
    Dims shape = input.shape;
    shape.erase(axis);
    const Tensor indices = Tensor::Allocate(context, DType::kInt64, shape);
    const Along along(input.shape, axis);
    const auto search = [&]<typename T>(T) {
      along.ForEachLine(context, [&](int64_t first, int64_t line) {
        indices.as<int64_t>()[line] = IndexOfExtreme(input.as<T>() + first, along, extreme.least);
      });
    };
    input.dtype == DType::kFloat ? search(0.0F) : WithInteger(input.dtype, search);
    outputs[0] = Convert(context, indices, extreme.dtype);
  };
}

Operator Make(const schema::Cumsum& cumsum) {
  return [cumsum](const Context& context, Inputs inputs, Outputs outputs) {
    const Tensor& input = inputs[0];
    const Along along(input.shape, ScanAxis(inputs[1], input, "ScanOp: axis must be a scalar, not ",
                                            "ScanOp: Expected scan axis"));
    const Tensor& output = outputs[0] = Tensor::Allocate(context, input.dtype, input.shape);
    if (output.size() == 0) return;
    const int64_t step = cumsum.reverse ? -along.inner : along.inner;
    WithScanned(input.dtype, [&]<typename T>(T) {
      along.ForEachStrip(context, [&](int64_t first, int64_t /*line*/, int64_t width) {
        if (cumsum.reverse) first += (along.count - 1) * along.inner;
        const T* terms = input.as<T>() + first;
        T* sums = output.as<T>() + first;
        for (int64_t j = 0; j < width; ++j) sums[j] = cumsum.exclusive ? T{0} : T{0} + terms[j];
        for (int64_t i = 1; i < along.count; ++i, terms += step, sums += step) {
          std::transform(sums, sums + width, cumsum.exclusive ? terms : terms + step, sums + step,
                         Wrapping<std::plus<>>());
        }
      });
    });
  };
}

}  // namespace zentf::steps
