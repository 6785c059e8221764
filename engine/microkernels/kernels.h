// The innermost loops. Each source in this folder is compiled once for each instruction set, and a
// table of function pointers leads to the set that was chosen. Kernels run on the calling thread,
// take strides in floats, and touch nothing outside the extents that they are given.
#pragma once

#include <cstdint>

#include "engine/base/cpu.h"
#include "engine/base/dtype.h"
#include "engine/base/formula.h"
#include "engine/base/precision.h"

namespace zentf::microkernels {

// One operation of an epilogue that is done in registers.
struct Term {
  enum class Kind : uint8_t { kAdd, kSubtract, kMultiply, kAddResidual };

  Kind kind = Kind::kAdd;
  bool splat = false;
  const float* data = nullptr;  // One for each column, or one for all if `splat`.
};

// A bias, a batch norm's three operations and a residual.
inline constexpr int kMaxTerms = 5;

// The part of an epilogue that is done in registers: terms, and then a clamp. Each term is rounded
// by itself, in the order of the program, so what cancels or overflows there does so here.
struct Finish {
  const Term* terms = nullptr;
  int64_t term_count = 0;
  int64_t column = 0;               // Of the kernel's first output.
  const float* residual = nullptr;  // If a term adds it: its value for that output.
  int64_t residual_stride = 0;
  bool clamps = false;
  float low = 0;
  float high = 0;
};

// A run of consecutive floats in each row of A. A matrix has one. A convolution has one for each
// row of its filter, or for each part of a concatenation.
struct Segment {
  const float* first_row;
  int64_t depth;
  int64_t stride;
};

// C = A x B, for one panel of B.
struct PanelProduct {
  int64_t rows = 0;
  int64_t columns = 0;                   // At most a panel's. B is read in whole vectors.
  const int64_t* row_offsets = nullptr;  // If set, they replace the segments' strides.
  const Segment* segments = nullptr;
  int64_t segment_count = 0;
  const float* b = nullptr;
  int64_t b_stride = 0;
  float* c = nullptr;
  int64_t c_stride = 0;
  bool accumulate = false;  // Add to C, before finishing.
  bool uniform = false;     // Sum in one order, whatever the height of the tile.
  Finish finish;
  // What the next product will read. It is fetched a little at a time under this one's arithmetic.
  const void* upcoming = nullptr;
  int64_t upcoming_bytes = 0;
};

// Consecutive full-width panels of weights. A panel has a row of 32-bit words for each step along
// the depth; a word holds 1 float, 2 bfloat16, 4 bytes or 8 nibbles of one column, lowest first. In
// float16, a vector of words holds one depth of its columns and then the next.
// Integers stand for scale * (integer + shift). Each group of word rows has a row of scales and a
// row of shifts.
struct Panels {
  const float* words = nullptr;
  int64_t word_rows = 0;  // In one panel. A multiple of `group_rows`.
  const float* scales = nullptr;
  int64_t group_rows = 0;
  bool narrow_scales = false;  // Then one row has both, as a pair of bfloat16.
  bool exact = false;   // They are a model's own codes, so each is shifted before it is multiplied.
  bool cached = false;  // They are likely to be in L2 or L3 already.
  int32_t run_square_norm = 0;  // Of bytes, the largest; see RunSummary. 0 if it is not known.
};

// Up to this many rows, a product is bound by reading the weights.
inline constexpr int kFewRows = 4;

struct WeightKernels {
  // Readies A for `stream`, in place, and gives the sum of each of its groups. Each row of A is
  // padded with zeros to the panels' whole depth, and `groups` counts those of all the rows.
  void (*prepare)(float* a, int64_t groups, int64_t group_rows, float* sums);
  // out = A x `count` panels, for at most kFewRows rows. Every column of every panel is written.
  void (*stream)(const Panels& panels, int64_t count, const float* a, const float* a_sums, int rows,
                 float* out, int64_t out_stride);
  // Turns word rows [begin, end) of one panel into a panel of floats.
  void (*widen)(const Panels& panel, int64_t begin, int64_t end, float* out);
};

// Nibbles are summed in groups of this depth, which 16 bits can hold.
inline constexpr int64_t kNibbleGroupDepth = 32;

inline constexpr int64_t kRotatedRun = 64;
inline constexpr int64_t kIntegerTileRows = 6;

// code = value * factor, rounded or else truncated, and then wrapped to 8 bits.
struct Quantiser {
  float factor;
  bool rounds;
  int64_t group_depth;  // A multiple of kNibbleGroupDepth.
};

// Without VNNI, two neighbouring products of bytes are summed in 16 bits, which is safe while the
// two codes of A sum to at most 128 either way. Of any other pair the second is set aside, and
// multiplied in a step of its own. On Zen 3 that is a third faster than 16-bit operands.
struct Excess {
  int32_t at;  // The word of the row that these codes came from. A list ends with one past all.
  int32_t codes;
};

// Widening each pair's sum to 32 bits takes as many multiplies as the products do. Small codes can
// do without: each half of a lane then adds up a whole run of 8 words, which is 16 products, and is
// widened once. By Cauchy and Schwarz, that sum fits 16 bits if the norms of the 16 codes and of
// the 16 weights multiply to less than 2^15. Trained weights and codes with one range for the whole
// tensor mostly do, at about 150 * 70. On Zen 3 the tile is then a third faster. Runs of 16 words
// would gain 7% more, but fit less often.
//
// Weights are stored around kCentreOfBytes, and their norm is taken from there. So a half starts at
// -kCentreOfBytes * the sum of its codes. It may wrap on the way, and is right at the run's end.
inline constexpr int64_t kRunWords = 8;
inline constexpr int kCentreOfBytes = 128;

// It follows the words of a row of A. After it comes a word for each run, with its halves' starts.
enum RunSummary : uint8_t {
  kRunSquareNorm,  // The largest of any half.
  kRunOffset,      // What all the starts take from the row's sum.
  kRunStarts,
};

// C = A x B, with A in codes.
struct IntegerProduct {
  int64_t rows = 0;
  const int32_t* a = nullptr;
  int64_t a_stride = 0;
  const float* a_scales = nullptr;
  const float* a_sums = nullptr;  // [groups, rows]. Each of B's groups is made of whole ones.
  int64_t a_sums_stride = 0;
  const Excess* excess = nullptr;  // A list for each row, or null. Only for weights of 8 bits.
  int64_t excess_stride = 0;
  bool has_run_summaries = false;  // Only with one group, and a scheme that adds pairs.
  int64_t groups = 0;
  Panels b;
  int64_t panels = 0;
  float* spare = nullptr;  // With more than kFewRows and several parts: room for so many panels.
  float* c = nullptr;
  int64_t c_stride = 0;
  int64_t columns = 0;
  Finish finish;
};

struct IntegerScheme {
  int parts;        // How many words of A meet one word of B.
  bool adds_pairs;  // In 16 bits, so codes that could saturate those must be listed as Excess.
  // Gives a row's codes in the order that `multiply` reads, and each group's sum.
  void (*narrow)(const float* row, int64_t depth, const Quantiser& how, int32_t* words, float* sums,
                 int64_t sums_stride);
  void (*multiply)(const IntegerProduct& product);
  double (*peak)(int64_t rounds);  // As ProbeKernels::multiply_add_peak, with its instructions.
};

struct IntegerKernels {
  IntegerScheme bytes;
  IntegerScheme nibbles;
  // Multiplies each run of kRotatedRun values by the Hadamard matrix, without scaling.
  void (*hadamard)(float* values, int64_t count);
  // Lists the places of the words that may have an Excess: those with a code at an end of its
  // range, or with a pair of codes that could saturate. Gives the end of the list.
  int32_t* (*find_large_words)(const int32_t* words, int64_t count, int32_t* places);
  // Writes the RunSummary after a row of whole runs.
  void (*summarise_runs)(int32_t* words, int64_t count);
};

struct GemmKernels {
  int panel_vectors;  // In a full-width panel, which has the fastest tile.
  int widest_tile;    // In vectors.
  int tile_rows[5];   // By the vectors in a panel.
  void (*multiply)(const PanelProduct& product);
  // The same with a pair of bfloat16 in place of each float of A and B. Null without native
  // support.
  void (*multiply_pairs)(const PanelProduct& product);
  // Rounds `count` floats to bfloat16, and adds a zero if `count` is odd. Null likewise.
  void (*round_to_pairs)(const float* from, int64_t count, float* to);
};

// 2-D blocks of floats. They go by reference: GCC passes a copy with loads wider than the stores
// that made it, and those wait until all of the last kernel's results have reached the cache.
struct Source {
  const float* data = nullptr;
  int64_t stride = 0;
  bool splat = false;  // A row is one value, repeated.
};

struct Target {
  float* data = nullptr;
  int64_t stride = 0;
  int64_t rows = 0;
  int64_t columns = 0;
};

struct PackKernels {
  // Copy, and fill each row of the target with zeros up to a whole vector.
  void (*copy_padded)(const Source& from, const Target& to);
  void (*transpose_padded)(const Source& from, const Target& to);
  // Writes nothing beyond the rows, and keeps the bits of any four-byte elements.
  void (*transpose)(const Source& from, const Target& to);
  void (*widen_halves)(const Half* from, int64_t count, float* to);
  void (*round_to_halves)(const float* from, int64_t count, Half* to);  // As Half::From does.
};

// Where an output lies: `share` of the way from input `first` to the next.
struct Sample {
  int64_t first;
  float share;
};

struct ElementwiseKernels {
  // The target may be one of the operands.
  void (*apply)(Opcode opcode, const Source* operands, const Target& to);
  // Row i of the target is a + (b - a) * share for the rows of `from` around sample i, or just a if
  // the share is 0. That is how TensorFlow's resizing rounds, so flat areas stay exact.
  void (*blend)(const Source& from, const Sample* samples, const Target& to);
  void (*finish)(const Source& from, const Finish& finish, const Target& to);
  // Turns each element of a row's first half with its partner in the second. The target may be
  // `from`.
  void (*rotate)(const Source& from, const Source& cosines, const Source& sines, const Target& to);
};

// The weighted sum or the maximum of rows that lie anywhere.
struct RowCombination {
  const float* const* rows = nullptr;
  int64_t count = 0;
  const float* weights = nullptr;  // One for each row, or null.
  float divisor = 1;
  bool maximum = false;  // Then there are no weights and no divisor.
  // If not 0, each line read from a row prefetches the same line of the row this much further down
  // the list, which must go on that far.
  int64_t rows_ahead = 0;
  // It gives this many results. For each next one, the rows and the output lie a step further on.
  int64_t repeats = 1;
  int64_t row_step = 0;
  int64_t out_step = 0;
};

// Of a run of values. The last two are the means of their deviations from `mean`, and of those
// squared.
struct Moments {
  float mean = 0;
  float drift = 0;
  float square = 0;
};

// Some columns of a row of bytes or of nibbles, the lower first. Each stands for
// (code - zero) * factor + offset.
struct CodeRun {
  const uint8_t* row;
  int64_t begin;
  int64_t end;
  bool is_signed;
  float zero;
  float factor;
  float offset = 0;
};

struct ReduceKernels {
  void (*combine)(const RowCombination& combination, int64_t columns, float* out);
  float (*sum)(const float* values, int64_t count);
  float (*maximum)(const float* values, int64_t count);
  float (*magnitude)(const float* values, int64_t count);  // The maximum of the absolute values.
  // out[i] = row i of `matrix` . `vector`
  void (*dots)(const Source& matrix, int64_t rows, const float* vector, int64_t depth, float* out);
  // Along each row. The target may be the source. For `safe`, see schema::Softmax.
  void (*softmax)(const Source& from, const Target& to, bool safe);
  void (*normalize)(const float* row, const float* residual, int64_t count, bool centred,
                    float epsilon, float* out);
  // Its two halves. The second gives (value - mean) * scale + shift.
  Moments (*moments)(const float* values, int64_t count, bool centred);
  void (*standardize)(const float* values, int64_t count, float mean, float scale, float shift,
                      float* out);
  // The moments of each column.
  void (*column_moments)(const Source& from, int64_t rows, int64_t columns, Moments* out);
  // Lists the places of the values that are not at most `bar`, and gives their number.
  int64_t (*above)(const float* values, int64_t count, float bar, int32_t* places);
  // Adds a run to the same columns of `out`: one of bytes, and one of nibbles.
  void (*add_codes[2])(const CodeRun& run, float* out);
};

// Those of one output row of a depthwise convolution.
template <typename Input>
struct DepthwiseWindows {
  const Input* const* inputs = nullptr;  // For each filter row that is not over padding.
  int64_t filter_rows = 0;
  const float* filter = nullptr;  // [filter_rows, filter_width, channels]
  int64_t filter_width = 0;
  int64_t channels = 0;
  int64_t input_width = 0;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t left_pad = 0;
  int64_t output_width = 0;
};

struct DepthwiseRow : DepthwiseWindows<float> {
  float* out = nullptr;
  Finish finish;
};

// A convolution whose groups are narrower than a vector, as a depthwise one with more filter rows.
// In filter row r, channel c reads the input channel c ^ (r % group_channels), which is in its
// group.
struct GroupedRow : DepthwiseRow {
  int64_t group_channels = 1;  // A power of two.
};

// Winograd's F(m x m, 3 x 3) on one tile. A transformed tile has (m + 2)^2 positions, `stride`
// apart, each with all the channels.
struct WinogradKernels {
  // `pixels` has the (m + 2)^2 inputs in row-major order.
  void (*transform_input)(const float* const* pixels, int64_t channels, float* out, int64_t stride);
  // Output pixel i goes to row `rows[i]` of the target, or nowhere if that is negative.
  // Sets a flag for each vector of columns: whether a direct sum may differ from one of its
  // outputs in more than the last digits. Returns whether any is set.
  bool (*transform_output)(const float* products, int64_t stride, const int64_t* rows,
                           const Finish& finish, const Target& to, bool* doubts);
};

// The finite interpolation points of F(4 x 4) are 0, +-kInner and +-kOuter. They are exact in
// binary, and give about a third of the error of the textbook 1 and 2.
inline constexpr float kInnerPoint = 0.625F;
inline constexpr float kOuterPoint = 1.5F;

// The consecutive inputs that one output of a filter reads.
struct Taps {
  int64_t first;
  int64_t count;
  const float* weights;
};

// Row i of the target is the weighted sum of the rows that taps[i] names. Each product is rounded
// and then added in turn, as TensorFlow's resizing does, so a cast to pixels gives the same.
struct FilterKernels {
  void (*floats)(const float* from, int64_t stride, const Taps* taps, const Target& to);
  void (*bytes)(const uint8_t* from, int64_t stride, const Taps* taps, const Target& to);
};

// Boxes, as an array for each of their five numbers.
struct BoxColumns {
  enum Column : uint8_t { kTop, kLeft, kBottom, kRight, kArea, kColumns };

  const float* data;
  int64_t stride;
  int64_t count;
};

// Complex numbers, as an array for each part.
struct Planes {
  float* real;
  float* imaginary;
};

// One pass of Stockham's FFT. It turns transforms of length `radix * groups` into `radix` times as
// many of length `groups`. An element is a run of floats, one for each of the transforms.
struct FourierPass {
  int radix;  // One of kRadices.
  int64_t groups;
  int64_t run;
  const float* roots;     // Of unity: `radix` pairs of a real and an imaginary part.
  const float* twiddles;  // `radix - 1` such pairs for each group.
};

inline constexpr int kRadices[] = {4, 2, 3, 5, 7};

struct FourierKernels {
  void (*pass)(const FourierPass& pass, const Planes& from, const Planes& to);
  // to[k] = factors[k] * from[k], for `count` elements of `run` floats. It may work in place.
  void (*multiply)(const float* factors, int64_t count, int64_t run, const Planes& from,
                   const Planes& to);
  // to[k] = factors[2k] * from[k] + factors[2k + 1] * conj(from[mirror - k])
  void (*reflect)(const float* factors, int64_t count, int64_t mirror, int64_t run,
                  const Planes& from, const Planes& to);
};

// For benchmarks: what the hardware can do at best.
struct ProbeKernels {
  double (*multiply_add_peak)(int64_t rounds);  // Returns the floating-point operations done.
  float (*read)(const float* values, int64_t count);
};

// One step of one row of a recurrent layer; see base/cell.h.
struct CellRow {
  int64_t units = 0;
  const float* x = nullptr;  // [gates, units], as the next is.
  const float* s = nullptr;
  const float* bias = nullptr;
  float* h = nullptr;
  float* c = nullptr;
  float* out = nullptr;
};

struct CellKernels {
  // For each Cell::Kind. It updates the states in place, and copies h to `out`.
  void (*update[5])(const CellRow& row);
  void (*reset)(const CellRow& row);  // out = a GRU's reset gate * h
};

// In symmetric.h.
struct SymmetricKernels;
struct CodeKernels;
struct CodedDepthwiseRow;

struct Kernels {
  int lanes;
  const GemmKernels& gemm;
  const WeightKernels (&weights)[std::size(kWeightFormatNames)];
  const IntegerKernels& integers;
  const SymmetricKernels& symmetric;
  const CodeKernels& codes;
  const PackKernels& pack;
  const ElementwiseKernels& elementwise;
  const ReduceKernels& reduce;
  void (&depthwise)(const DepthwiseRow& row);
  void (&grouped)(const GroupedRow& row);
  void (&coded_depthwise)(const CodedDepthwiseRow& row);
  const WinogradKernels (&winograd)[2];  // For m = 2 and m = 4.
  const FilterKernels& filter;
  const FourierKernels& fourier;
  const CellKernels& cells;
  // The intersection over union of `box`, whose five numbers are consecutive, with each of
  // `others`.
  void (&overlaps)(const float* box, const BoxColumns& others, float* out);
  const ProbeKernels& probe;
};

// The CPU must support what is asked for.
const Kernels& KernelsFor(Isa isa, bool vnni = GetCpu().vnni);

// Those of ActiveIsa(), unless a test has chosen others. Packed weights do not survive a change.
const Kernels& ActiveKernels();
void UseKernels(const Kernels& kernels);

}  // namespace zentf::microkernels
