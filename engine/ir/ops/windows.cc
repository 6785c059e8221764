#include "engine/ir/ops.h"

namespace zentf::ir {
namespace {

// How many places the window has along its axis `i`.
Dim Places(Symbols& symbols, const schema::Window& window, size_t i, const Dim& size,
           const Dim& taps) {
  const Dim reach = window.same ? 0 : symbols.Multiply(symbols.Add(taps, -1), window.dilations[i]);
  const int64_t extra = window.pads[2 * i] + window.pads[2 * i + 1] + window.strides[i] - 1;
  const Dim places =
      symbols.FloorDiv(symbols.Subtract(symbols.Add(size, extra), reach), window.strides[i]);
  // TensorFlow divides towards zero, so a window that is too large by less than two strides has no
  // places, and not -1. With a stride of 1 nothing is rounded, and a negative count is an error.
  return window.strides[i] == 1 ? places : symbols.AtLeastZero(places);
}

Shape Slide(Symbols& symbols, const Type& image, const schema::Window& window, const Shape& taps,
            const Dim& channels) {
  return {image.dim(0), Places(symbols, window, 0, image.dim(1), taps[0]),
          Places(symbols, window, 1, image.dim(2), taps[1]), channels};
}

// `taps` are for the depth, the height and the width.
Shape SlideInVolume(const Site& site, const auto& operation, const Shape& taps,
                    const Dim& channels) {
  const Value volume = site.in[0];
  return {volume->dim(0), Places(site.symbols, operation.across, 0, volume->dim(1), taps[0]),
          Places(site.symbols, operation.window, 0, volume->dim(2), taps[1]),
          Places(site.symbols, operation.window, 1, volume->dim(3), taps[2]), channels};
}

Types Convolved(const schema::Conv& conv, const Site& site, const Type& image,
                schema::LayerOperands<const Value> layer) {
  const Value filter = *layer.weights;
  const bool depthwise = conv.kind == schema::Conv::Kind::kDepthwise;
  const Dim channels = site.symbols.Multiply(filter->dim(3), depthwise ? filter->dim(2) : 1);
  const Shape shape =
      Slide(site.symbols, image, conv.window, {filter->dim(0), filter->dim(1)}, channels);
  Types types(conv.row_means ? 2 : 1, site.Finished(shape, layer.epilogue));
  if (conv.quantises) types[0].dtype = DType::kCodes;
  if (conv.row_means && types[1].shape) types[1].shape->end()[-2] = 1;
  return types;
}

bool SlidesWithinExamples(const Batched& batched) {
  return batched.axis == 0 && batched.OnlyFirstIsSliced();
}

bool SpreadsWithinExamples(const Batched& batched) {
  return batched.axis == 0 && batched.IsShape(0) && batched.Has(1, Role::kShared) &&
         batched.roles[2] == Role{Role::kExamples, 0};
}

}  // namespace

Types Infer(const schema::Conv& conv, const Site& site) {
  const auto [image, layer, more_parts, prologue, levels] = OperandsOf(conv, site.in);
  const Shape pixels = {image->dim(0), image->dim(1), image->dim(2), 1};
  return Convolved(conv, site, site.Finished(pixels, prologue), layer);
}

bool KeepsExamplesApart(const schema::Conv& /*conv*/, const Batched& batched) {
  return SlidesWithinExamples(batched);
}

Types Infer(const schema::ConvChain& chain, const Site& site) {
  const auto [image, stages] = OperandsOf(chain.stages, site.in);
  Types types = {{DType::kFloat, image->shape}};
  for (size_t i = 0; i < stages.size(); ++i)
    types = Convolved(chain.stages[i], site, types[0], stages[i]);
  return types;
}

bool KeepsExamplesApart(const schema::ConvChain& /*operation*/, const Batched& /*batched*/) {
  return false;
}

Types Infer(const schema::ConvTranspose& conv, const Site& site) {
  return {site.Finished(ShapeIn(site.in[0]), conv.epilogue, 3)};
}

bool KeepsExamplesApart(const schema::ConvTranspose& /*conv*/, const Batched& batched) {
  return SpreadsWithinExamples(batched);
}

Types Infer(const schema::Pool& pool, const Site& site) {
  const auto [image, epilogue, more_parts] = OperandsOf(pool, site.in);
  Dim channels = image->dim(3);
  for (const Value part : more_parts) channels = site.symbols.Add(channels, part->dim(3));
  const Shape shape = Slide(site.symbols, {DType::kFloat, image->shape}, pool.window,
                            {pool.size[0], pool.size[1]}, channels);
  if (image->dtype == DType::kCodes && pool.KeepsCodes()) return {{DType::kCodes, shape}};
  return {site.Finished(shape, epilogue)};
}

bool KeepsExamplesApart(const schema::Pool& /*pool*/, const Batched& batched) {
  return SlidesWithinExamples(batched);
}

Types Infer(const schema::Conv3D& conv, const Site& site) {
  const Value filter = site.in[1];
  const Shape taps = {filter->dim(2), filter->dim(0), filter->dim(1)};
  return {site.Finished(SlideInVolume(site, conv, taps, filter->dim(4)), conv.epilogue, 2)};
}

bool KeepsExamplesApart(const schema::Conv3D& /*conv*/, const Batched& batched) {
  return SlidesWithinExamples(batched);
}

Types Infer(const schema::ConvTranspose3D& conv, const Site& site) {
  return {site.Finished(ShapeIn(site.in[0]), conv.epilogue, 3)};
}

bool KeepsExamplesApart(const schema::ConvTranspose3D& /*conv*/, const Batched& batched) {
  return SpreadsWithinExamples(batched);
}

Types Infer(const schema::Pool3D& pool, const Site& site) {
  const Shape taps(pool.size.begin(), pool.size.end());
  return {site.Finished(SlideInVolume(site, pool, taps, site.in[0]->dim(4)), pool.epilogue, 1)};
}

bool KeepsExamplesApart(const schema::Pool3D& /*pool*/, const Batched& batched) {
  return SlidesWithinExamples(batched);
}

}  // namespace zentf::ir
