// What the sources of this folder define for the instruction set being compiled.
#pragma once

#include "engine/microkernels/kernels.h"
#include "engine/simd/vec.h"

namespace zentf::ZENTF_ISA {

using namespace microkernels;

// Six rows of a full panel fill the registers: 6 x 16 takes 15 of 16, and 6 x 64 takes 29 of 32.
inline constexpr int kPanelVectors = kRegisters / 8;
inline constexpr int kPanelWidth = kPanelVectors * kLanes;

extern const GemmKernels kGemm;
extern const WeightKernels kWeights[std::size(kWeightFormatNames)];
extern const IntegerKernels kIntegers, kVnniIntegers;
extern const SymmetricKernels kSymmetric, kVnniSymmetric;
extern const CodeKernels kCodes;
extern const PackKernels kPack;
extern const ElementwiseKernels kElementwise;
extern const ReduceKernels kReduce;
extern const WinogradKernels kWinograd[2];
extern const FilterKernels kFilter;
extern const FourierKernels kFourier;
extern const CellKernels kCells;
extern const ProbeKernels kProbe;
void Overlaps(const float* box, const BoxColumns& others, float* out);
void Depthwise(const DepthwiseRow& row);
void Grouped(const GroupedRow& row);
void CodedDepthwise(const CodedDepthwiseRow& row);

// The second of each pair exists only for AVX-512 without BF16, which may or may not have VNNI.
extern const Kernels kKernels, kVnniKernels;

}  // namespace zentf::ZENTF_ISA
