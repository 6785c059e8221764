// The one matrix product under dense layers, convolution, Winograd and attention.
#pragma once

#include <span>
#include <variant>
#include <vector>

#include "engine/compute/elementwise/epilogue.h"
#include "engine/compute/integers/affine_output.h"
#include "engine/compute/weights/packing.h"
#include "engine/compute/windows/image.h"

namespace zentf::compute {

// The rows of a convolution's left operand are patches of an image, which are read where they lie.
struct Patches {
  Dims shape;                   // Rows are numbered over these axes: images, height and width.
  Dims strides;                 // From one patch to the next along each.
  SmallVector<Range, 16> runs;  // The floats of a patch, counted from its start.

  // Calls visit(offset) for each of those patches.
  template <typename Visit>
  void ForEach(Range some, Visit visit) const {
    const int64_t width = shape.back();
    for (int64_t patch = some.begin; patch < some.end;) {
      const int64_t line_end = std::min(some.end, patch + width - patch % width);
      int64_t offset = OffsetOf(patch, shape, strides);
      for (; patch < line_end; ++patch, offset += strides.back()) visit(offset);
    }
  }
};

class IntegerRows;

// The rows of A are one of these five. Only the first needs more of Gemm::a than its sizes.
struct MatrixRows {};
struct PatchRows {  // Gemm::a has the image's address.
  const Patches* patches;
  int64_t first = 0;    // The patch that is row 0.
  bool paired = false;  // The image is rounded already, and the patches count pairs of bfloat16.
};
struct PixelRows {
  const Image* image;
  int64_t first = 0;
};
struct QuantisedRows {  // They stand for Gemm::a, over the whole depth.
  const IntegerRows* integers;
};
struct CodedRows {  // Integers for a symmetric B, whose patches count bytes.
  const uint8_t* data = nullptr;
  const Patches* patches = nullptr;
  const Codes* to_widen = nullptr;  // In place of those two: pixels of bytes that meet shorts.
  const microkernels::OwnLevels* image_levels = nullptr;  // Unless they are packed into B.
  int64_t image_pixels = 0;                               // The rows of each image.
};
using LeftRows = std::variant<MatrixRows, PatchRows, PixelRows, QuantisedRows, CodedRows>;

// C = epilogue(A x B).
struct Gemm {
  Matrix a;  // float32
  LeftRows rows = {};
  const PackedMatrix* b = nullptr;
  float* c = nullptr;
  int64_t c_stride = 0;
  const Epilogue* epilogue = &Epilogue::Nothing();
  // Where C starts in the epilogue's matrix.
  int64_t first_row = 0;
  int64_t first_column = 0;
  bool round_a = false;            // A may be rounded to bfloat16; see scheme.h.
  const void* upcoming = nullptr;  // The B that the caller will use next, if known.
  // These two are for a symmetric B; see integers/symmetric_gemm.h.
  Matrix original = {};
  CodedEnds coded = {};

  // Null if the rows are of another kind.
  template <typename Kind>
  const Kind* RowsAs() const {
    return std::get_if<Kind>(&rows);
  }
  bool IsPaired() const { return RowsAs<PatchRows>() && RowsAs<PatchRows>()->paired; }
};

// Some rows and panels, on this thread. With `uniform`, each sum is taken in the same order however
// many rows there are beside it.
void MultiplyBlock(const Gemm& gemm, Range rows, Range panels, bool uniform);

// The same over a part of the depth, which starts at a whole word and a whole group of int4.
void MultiplyBlock(const Gemm& gemm, Range rows, Range panels, Range depth, bool uniform);

// All of a product that is itself one thread's part of something.
inline void MultiplyHere(const Context& context, const Gemm& gemm) {
  MultiplyBlock(gemm, {0, gemm.a.rows}, {0, gemm.b->panels()}, context.deterministic());
}

// The calls to the kernel for a small product whose operands stay where they are.
class PanelCalls {
 public:
  // Whether it can be recorded. Its calls then give the same bits as MultiplyBlock's.
  static bool Suit(const Gemm& gemm);

  explicit PanelCalls(const Gemm& gemm);
  PanelCalls(const PanelCalls&) = delete;
  PanelCalls& operator=(const PanelCalls&) = delete;

  // Forwards and backwards in turn, so that each run starts on the weights that are still in L1.
  void Run();

 private:
  const Gemm gemm_;
  const microkernels::Segment segment_;
  std::vector<microkernels::PanelProduct> calls_;
  bool backwards_ = false;
};

// Then it is in L2 already whenever it is needed.
bool IsSmall(const PackedMatrix& b);

// Whether C is written only once, so that it may be the epilogue's SoleResidual().
bool WritesOnce(int64_t depth);

// The most rows that MultiplyBlock runs for each reading of B.
int64_t BlockRows(const PackedMatrix& b);

}  // namespace zentf::compute
