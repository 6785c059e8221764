// The one matrix product under dense layers, convolution, Winograd and attention.
#pragma once

#include <span>
#include <variant>
#include <vector>

#include "engine/compute/elementwise/epilogue.h"
#include "engine/compute/weights/packing.h"
#include "engine/compute/windows/image.h"

namespace zentf::compute {

// The rows of a convolution's left operand are patches of an image, which are read where they lie.
struct Patches {
  Dims shape;                   // Rows are numbered over these axes: images, height and width.
  Dims strides;                 // From one patch to the next along each.
  SmallVector<Range, 16> runs;  // The floats of a patch, counted from its start.
};

class IntegerRows;

// The rows of A are one of these four. Only the first needs more of Gemm::a than its sizes.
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
using LeftRows = std::variant<MatrixRows, PatchRows, PixelRows, QuantisedRows>;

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
