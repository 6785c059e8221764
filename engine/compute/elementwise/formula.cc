#include "engine/compute/elementwise/formula.h"

#include <algorithm>

#include "engine/base/error.h"
#include "engine/runtime/context.h"
#include "engine/runtime/memory.h"

namespace zentf::compute {
namespace {

using microkernels::ActiveKernels;
using microkernels::Source;
using microkernels::Target;

// A few temporaries of 4 KiB, the inputs and the output fit a 32 KiB L1 together.
constexpr int64_t kPieceFloats = 1024;

std::span<const Operand> OperandsOf(const Instruction& instruction) {
  return std::span(instruction.operands).first(OperandCount(instruction.opcode));
}

void CheckStrictShapes(Shapes shapes, const Dims& a, const Dims& b) {
  switch (shapes) {
    case Shapes::kBroadcast:
      return;
    case Shapes::kBias:
      return Require(!a.empty() && b.size() == 1 && b[0] == a.back(),
                     "Must provide as many biases as the last dimension of the input tensor: ", b,
                     " vs. ", a);
    case Shapes::kEqual:
      return Require(a == b, "Inputs must have the same size and shape: ", a, " vs. ", b);
  }
}

}  // namespace

Dims ShapeOf(const Formula& formula, std::span<const View> inputs) {
  // Most instructions give one of their operands' shapes, so only the others are stored.
  std::vector<Dims> new_shapes;
  SmallVector<const Dims*, kMaxFormulaLength> results;
  const Dims scalar;
  const auto shape_of = [&](const Operand& operand) {
    if (operand.kind == Operand::Kind::kConstant) return &scalar;
    return operand.kind == Operand::Kind::kInput ? inputs[operand.index].shape
                                                 : results[operand.index];
  };
  for (const Instruction& instruction : formula) {
    const Dims* shape = shape_of(instruction.operands[0]);
    for (const Operand& operand : OperandsOf(instruction).subspan(1)) {
      const Dims* other = shape_of(operand);
      CheckStrictShapes(InfoOf(instruction.opcode).shapes, *shape, *other);
      if (other->empty() || *other == *shape) continue;
      const Dims both = Broadcast(*shape, *other);
      if (both == *other) shape = other;
      if (both == *shape) continue;
      new_shapes.reserve(2 * formula.size());  // So that the pointers stay good.
      shape = &new_shapes.emplace_back(both);
    }
    results.push_back(shape);
  }
  return results.empty() ? *inputs[0].shape : *results.back();
}

Interpreter::Interpreter(const Formula& formula, int first, std::span<const View> inputs,
                         const Dims& shape)
    : formula_(formula), first_(first), on_tile_(true) {
  if (!empty()) Bind(inputs, shape, false);
}

Interpreter::Interpreter(const Formula& formula, std::span<const View> inputs, const Dims& shape)
    : formula_(formula) {
  Bind(inputs, shape, true);
}

void Interpreter::Bind(std::span<const View> inputs, const Dims& shape, bool merge_columns) {
  // An axis joins the one before it if each input spans both or repeats over both.
  const auto spans = [&](const View& input, size_t axis) {
    const size_t missing = shape.size() - input.shape->size();
    return input.shape->size() <= shape.size() && axis >= missing &&
           (*input.shape)[axis - missing] != 1;
  };
  Dims merged;
  SmallVector<size_t> last_axes;  // Of each merged axis.
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const bool apart = !merge_columns && axis + 1 == shape.size();
    if (shape[axis] == 1 && !apart) continue;
    if (!apart && !merged.empty() && std::all_of(inputs.begin(), inputs.end(), [&](const View& in) {
          return spans(in, axis) == spans(in, last_axes.back());
        })) {
      merged.back() *= shape[axis];
      last_axes.back() = axis;
    } else {
      merged.push_back(shape[axis]);
      last_axes.push_back(axis);
    }
  }
  while (merged.size() < 2) {
    merged.insert(0, 1);
    last_axes.insert(0, 0);
  }
  columns_ = merged.back();
  row_shape_.append(merged.begin(), merged.end() - 1);
  row_strides_.resize(inputs.size() * row_shape_.size());
  for (const View& input : inputs) {
    const auto moves = [&](size_t axis) {
      return merged[axis] != 1 && spans(input, last_axes[axis]);
    };
    const bool splat = !moves(row_shape_.size());
    int64_t stride = splat ? 1 : columns_;
    for (size_t axis = row_shape_.size(); axis-- > 0;) {
      if (!moves(axis)) continue;
      row_strides_[inputs_.size() * row_shape_.size() + axis] = stride;
      stride *= merged[axis];
    }
    // With one column, a splat and a row are the same, and rows can be run as one.
    inputs_.push_back({input.data, splat && (columns_ != 1 || stride == 1)});
  }
  AssignSlots();
}

// A temporary is free again once its last reader starts, so most passes work in place.
void Interpreter::AssignSlots() {
  SmallVector<size_t, kMaxFormulaLength> last_reader(formula_.size(), 0);
  for (size_t i = first_; i < formula_.size(); ++i) {
    for (const Operand& operand : OperandsOf(formula_[i])) {
      if (operand.kind == Operand::Kind::kResult) last_reader[operand.index] = i;
    }
  }
  SmallVector<size_t> busy_until;
  slots_.resize(formula_.size());
  for (size_t i = first_; i + 1 < formula_.size(); ++i) {
    size_t slot = 0;
    while (slot < busy_until.size() && busy_until[slot] > i) ++slot;
    if (slot == busy_until.size()) busy_until.push_back(0);
    busy_until[slot] = last_reader[i];
    slots_[i] = static_cast<uint8_t>(slot);
  }
  slot_count_ = static_cast<int64_t>(busy_until.size());
}

double Interpreter::CyclesPerElement() const {
  double cycles = 0;
  for (const Instruction& each : formula_.subspan(first_)) cycles += InfoOf(each.opcode).cycles;
  return cycles / ActiveKernels().lanes;
}

// Inline, so that the piece is in registers. A copy from memory would load two fields at once,
// which waits until all the stores of the last piece have reached the cache.
[[gnu::always_inline]] inline void Interpreter::ForEachPassOfPiece(const Source* inputs,
                                                                   const Target& piece,
                                                                   float* temporaries,
                                                                   auto apply) const {
  const auto temporary = [&](size_t i) { return temporaries + slots_[i] * kPieceFloats; };
  const auto source_of = [&](const Operand& operand) -> Source {
    const auto index = static_cast<size_t>(operand.index);
    if (operand.kind == Operand::Kind::kConstant) return {&operand.constant, 0, true};
    if (operand.kind == Operand::Kind::kInput && (index > 0 || !on_tile_)) return inputs[index];
    if (operand.kind == Operand::Kind::kInput || index < first_) return {piece.data, piece.stride};
    return {temporary(index), piece.columns};
  };
  for (size_t i = first_; i < formula_.size(); ++i) {
    Target target = piece;
    if (i + 1 < formula_.size()) target = {temporary(i), piece.columns, piece.rows, piece.columns};
    Source sources[3];
    Source* source = sources;
    bool gapless = target.stride == target.columns;
    for (const Operand& operand : OperandsOf(formula_[i])) {
      *source = source_of(operand);
      gapless = gapless && source->stride == (source->splat ? 0 : target.columns);
      ++source;
    }
    // As one long row, narrow rows fill whole vectors.
    if (gapless) target = {target.data, 0, 1, target.rows * target.columns};
    apply(formula_[i].opcode, sources, target);
  }
}

void Interpreter::ForEachPass(int64_t row, int64_t column, const Target& tile, float* temporaries,
                              auto apply) const {
  const int64_t width = std::min(tile.columns, kPieceFloats);
  const int64_t most_rows = kPieceFloats / width;
  const size_t axes = row_shape_.size();
  SmallVector<Source> sources(inputs_.size());
  for (int64_t r = 0, height = 0; r < tile.rows; r += height) {
    // Inputs move by a fixed stride only to the end of the innermost axis.
    const int64_t inner = axes == 1 ? row + r : (row + r) % row_shape_.back();
    height = std::min({most_rows, tile.rows - r, row_shape_.back() - inner});
    for (int64_t c = 0; c < tile.columns; c += width) {
      for (size_t i = on_tile_ ? 1 : 0; i < inputs_.size(); ++i) {
        const std::span strides(row_strides_.data() + i * axes, axes);
        const int64_t offset =
            axes == 1 ? inner * strides[0] : OffsetOf(row + r, row_shape_, strides);
        const Input& input = inputs_[i];
        sources[i] = {input.data + offset + (input.splat ? 0 : column + c), strides.back(),
                      input.splat};
      }
      ForEachPassOfPiece(
          sources.data(),
          {tile.data + r * tile.stride + c, tile.stride, height, std::min(width, tile.columns - c)},
          temporaries, apply);
    }
  }
}

void Interpreter::Run(int64_t row, int64_t column, const Target& tile) const {
  if (empty() || tile.columns == 0) return;
  const Scratch temporaries(slot_count_ * kPieceFloats);
  ForEachPass(row, column, tile, temporaries.data(), ActiveKernels().elementwise.apply);
}

Passes Interpreter::Record(const Context& context, float* out) const {
  Passes recorded;
  recorded.temporaries_ = context.Allocate(slot_count_ * kPieceFloats * sizeof(float));
  const auto note = [&](Opcode opcode, const Source* operands, const Target& target) {
    recorded.passes_.push_back({opcode, {operands[0], operands[1], operands[2]}, target});
  };
  ForEachPass(0, 0, {out, columns_, rows(), columns_},
              static_cast<float*>(recorded.temporaries_.get()), note);
  return recorded;
}

void Passes::Run() const {
  const auto apply = ActiveKernels().elementwise.apply;
  for (const Pass& pass : passes_) apply(pass.opcode, pass.operands, pass.target);
}

void Evaluate(const Context& context, const Formula& formula, std::span<const View> inputs,
              const Dims& shape, float* out) {
  if (Product(shape) == 0) return;
  const Interpreter interpreter(formula, inputs, shape);
  const int64_t rows = interpreter.rows();
  const int64_t columns = interpreter.columns();
  // A tensor outside L2 moves at about two floats a cycle.
  const double cycles = interpreter.CyclesPerElement() + 0.25 * static_cast<double>(inputs.size());
  if (rows >= CeilDiv(columns, kPieceFloats)) {
    context.ParallelRanges(rows, cycles * static_cast<double>(columns), [&](Range range) {
      interpreter.Run(range.begin, 0,
                      {out + range.begin * columns, columns, range.size(), columns});
    });
    return;
  }
  const double piece_cycles = cycles * static_cast<double>(rows * kPieceFloats);
  context.ParallelRanges(CeilDiv(columns, kPieceFloats), piece_cycles, [&](Range pieces) {
    const int64_t begin = pieces.begin * kPieceFloats;
    const int64_t end = std::min(columns, pieces.end * kPieceFloats);
    interpreter.Run(0, begin, {out + begin, columns, rows, end - begin});
  });
}

}  // namespace zentf::compute
