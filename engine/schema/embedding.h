#pragma once

#include <vector>

#include "engine/base/reflection.h"
#include "engine/schema/traits.h"

namespace zentf::schema {

// Which entries a sparse lookup leaves out, and what a bag without any gives.
struct Sparse {
  ZENTF_ENUM(Empty, kZeros, kNaN, kDefault /* The row of `default_id`, with weight 1. */)
  Empty empty = Empty::kZeros;
  int64_t default_id = 0;
  bool weighted = false;
  bool skips_negative_bags = false;
  bool skips_negative_ids = false;
  bool needs_positive_weights = false;
  ZENTF_FIELDS(empty, default_id, weighted, skips_negative_bags, skips_negative_ids,
               needs_positive_weights)

  bool IsSound() const { return weighted || !needs_positive_weights; }
};

// One part of an Embedding's output. Tables are [rows, D], and ids are int32 or int64.
struct Lookup {
  ZENTF_ENUM(
      Kind,
      kGiven,     // Input: a tensor [..., D], used as it is.
      kRows,      // Inputs: table, ids [...]. Gives [..., D].
      kBags,      // Inputs: table, ids [..., L]. Pools over L and gives [..., D].
      kSegments,  // Inputs: table, ids [n], sorted segment ids [n]. Gives [last segment + 1, D].
      kWeightedSegments,  // The same, then weights with n elements.
      // Inputs: table, ids [n], the bag of each in any order, the number of bags, and any weights.
      // Of bags [n, r] only the first column counts, and of the number only the first element.
      kSparse,
      // Inputs: table, ids [n], splits, and any weights. Bag i has the ids from splits[i] to
      // splits[i + 1], and the splits go from 0 to n. Of `sparse`, only `weighted` counts.
      kSplits)
  // With weights, the divisor is their sum or the root of their squares, and 0 gives zeros.
  ZENTF_ENUM(Pooling, kSum, kMean, kSqrtN)
  // A table of int8 or uint8 codes stands for (codes - zeros) * scales, or over the scales. Three
  // inputs follow it: float scales [rows, G]; zeros of that shape, or one for all; and the group of
  // each of the D columns. Nibbles are two columns to a byte, the lower first.
  //
  // A row-wise table, as FBGEMM makes it, is one input of uint8. Each row stands for codes * scale
  // + offset, and ends in those two: as float32 after bytes, and as float16 after nibbles.
  ZENTF_ENUM(Coding, kFloats, kBytes, kSignedNibbles, kUnsignedNibbles, kRowwiseBytes,
             kRowwiseNibbles)
  Kind kind = Kind::kRows;
  Pooling pooling = Pooling::kSum;
  int64_t wrap = 0;  // Added to negative ids, as Keras does.
  Coding coding = Coding::kFloats;
  bool divides = false;
  Sparse sparse = {};
  ZENTF_FIELDS(kind, pooling, wrap, coding, divides, sparse)

  bool weighted() const {
    return kind == Kind::kSparse || kind == Kind::kSplits ? sparse.weighted
                                                          : kind == Kind::kWeightedSegments;
  }
  bool is_rowwise() const {
    return kind != Kind::kGiven &&
           (coding == Coding::kRowwiseBytes || coding == Coding::kRowwiseNibbles);
  }
  int64_t table_inputs() const {
    return coding == Coding::kFloats || kind == Kind::kGiven || is_rowwise() ? 1 : 4;
  }
  // The scale and the offset of a row-wise table take the room of so many codes.
  static constexpr int64_t kRowwiseTail = 8;
  int64_t codes_in_byte() const {
    return coding == Coding::kBytes || coding == Coding::kRowwiseBytes ? 1 : 2;
  }
  int64_t inputs() const {
    switch (kind) {
      case Kind::kGiven:
        return 1;
      case Kind::kRows:
      case Kind::kBags:
        return table_inputs() + 1;
      case Kind::kSegments:
        return table_inputs() + 2;
      case Kind::kWeightedSegments:
        return table_inputs() + 3;
      case Kind::kSparse:
        return table_inputs() + (sparse.weighted ? 4 : 3);
      case Kind::kSplits:
        return table_inputs() + (sparse.weighted ? 3 : 2);
    }
    __builtin_unreachable();
  }
};

// Lookups written side by side along the last axis, or stacked along a new axis before it.
// Inputs: those of each part in turn.
struct Embedding {
  std::vector<Lookup> parts;
  bool stack = false;
  ZENTF_FIELDS(parts, stack)

  bool IsSound() const { return !parts.empty(); }
  Traits traits() const {
    int64_t inputs = 0;
    for (const Lookup& part : parts) inputs += part.inputs();
    // A lookup is cheap, and caching it would hold on to its table.
    return {inputs, 1, Work::kLayer, Reuse::kInCall, Fails::kOnValues, kPacksNothing};
  }
};

}  // namespace zentf::schema
