// The rewrites. A rule looks at one node, and replaces what it recognises there.
#pragma once

#include "engine/ir/builder.h"

namespace zentf::rules {

// Gives the replacement for the node's first output, or null if there is none or if the rule has
// itself replaced what it wanted to.
using Rule = ir::Value(ir::Builder& builder, ir::Node& node);

// All of them, phase by phase; see phases.h.
void ApplyRules(ir::Builder& builder);

// simplify.cc
Rule SimplifyLayout, SimplifyArithmetic, SinkBroadcast;
void MergeDuplicates(ir::Builder& builder);

// views.cc
Rule SinkViewBelowFormula, SinkViewBelowNorm;

// transposes.cc
Rule CancelTransposes, TransposeInLowerRank;

// dense.cc
Rule SimplifyProduct, TransposeProduct, CutBeforeProduct, FuseGate, GroupProducts, FuseTop;

// quantised.cc
Rule KeepQuantisedWeights, BalanceVocabulary;

// codes.cc
Rule DropRepeatedRounding, ConvolveRoundedProduct, RaiseFakeQuant, StayInCodes, MultiplyCodes,
    DropOptionalRounding, FuseQuantise, ReadCodes;

// conv.cc
Rule PlacePointwise, UntransposeConv, FoldPad;

// signal.cc
Rule FoldPadIntoFourier;

// depthwise.cc
Rule ChainConvs, FuseRowMeans;

// image.cc
Rule FuseImage, PoolParts, FlattenChannels;

// norm.cc
Rule FuseNorm, FuseResidual;

// attention.cc
Rule FuseAttention, ReadNarrowCaches;

// rotary.cc
Rule FuseRotary;

// caches.cc
Rule SimplifyCut, SimplifyUpdate, SplitState;

// padding/padding.cc
void SkipPadding(ir::Builder& builder);

// stacks.cc
void UpdateStacksInPlace(ir::Builder& builder);

// embedding.cc
Rule FuseCodedLookup, LookUpCodes, FuseLookup, PoolLookup, JoinLookups;

// sparse.cc
Rule FuseRepeat, FuseAverage, FuseFilling, FuseEmptying, FusePruning;

// encodings.cc
Rule LookUpTallies;

// loops.cc
Rule HoistOverItems, DeferItems;

// formulas.cc
Rule FuseEpilogue, MergeFormulas;

// hoist_weights.cc
void CacheWeights(ir::Builder& builder);

}  // namespace zentf::rules
