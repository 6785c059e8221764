#include "tensorflow_plugin/ir/ops.h"

namespace zentf::ir {
namespace {

Shape Slide(Symbols& symbols, const Type& image, const schema::Window& window, const Shape& taps,
            const Dim& channels) {
  Shape shape = {image.dim(0), 0, 0, channels};
  for (size_t i = 0; i < 2; ++i) {
    const Dim reach =
        window.same ? 0 : symbols.Multiply(symbols.Add(taps[i], -1), window.dilations[i]);
    const int64_t extra = window.pads[2 * i] + window.pads[2 * i + 1] + window.strides[i] - 1;
    const Dim padded = symbols.Add(image.dim(static_cast<int>(i) + 1), extra);
    shape[i + 1] = symbols.FloorDiv(symbols.Subtract(padded, reach), window.strides[i]);
  }
  return shape;
}

// `filter_at` is the place of the filter, which the epilogue's inputs follow.
Types Convolved(const schema::Conv& conv, const Site& site, const Type& image, size_t filter_at) {
  const Value filter = site.in[filter_at];
  const bool depthwise = conv.kind == schema::Conv::Kind::kDepthwise;
  const Dim channels = site.symbols.Multiply(filter->dim(3), depthwise ? filter->dim(2) : 1);
  const Shape shape =
      Slide(site.symbols, image, conv.window, {filter->dim(0), filter->dim(1)}, channels);
  Types types(conv.row_means ? 2 : 1, site.Finished(shape, conv.epilogue, filter_at + 1));
  if (conv.row_means && types[1].shape) types[1].shape->end()[-2] = 1;
  return types;
}

bool SlidesWithinExamples(const Batched& batched) {
  return batched.axis == 0 && batched.OnlyFirstIsSliced();
}

}  // namespace

Types Infer(const schema::Conv& conv, const Site& site) {
  Shape image = {site.in[0]->dim(0), site.in[0]->dim(1), site.in[0]->dim(2), 1};
  return Convolved(
      conv, site,
      site.Finished(image, conv.prologue, site.in.size() - EpilogueInputs(conv.prologue)), 1);
}

bool KeepsExamplesApart(const schema::Conv& /*conv*/, const Batched& batched) {
  return SlidesWithinExamples(batched);
}

Types Infer(const schema::ConvChain& chain, const Site& site) {
  Types types = {{DType::kFloat, site.in[0]->shape}};
  size_t next = 1;
  for (const schema::Conv& stage : chain.stages) {
    types = Convolved(stage, site, types[0], next);
    next += 1 + EpilogueInputs(stage.epilogue);
  }
  return types;
}

bool KeepsExamplesApart(const schema::ConvChain& /*operation*/, const Batched& /*batched*/) {
  return false;
}

Types Infer(const schema::ConvTranspose& conv, const Site& site) {
  return {site.Finished(ShapeIn(site.in[0]), conv.epilogue, 3)};
}

bool KeepsExamplesApart(const schema::ConvTranspose& /*conv*/, const Batched& batched) {
  return batched.axis == 0 && batched.IsShape(0) && batched.Has(1, Role::kShared) &&
         batched.roles[2] == Role{Role::kExamples, 0};
}

Types Infer(const schema::Pool& pool, const Site& site) {
  Dim channels = site.in[0]->dim(3);
  for (const Value part : site.in.last(pool.parts - 1))
    channels = site.symbols.Add(channels, part->dim(3));
  const Shape shape = Slide(site.symbols, {DType::kFloat, site.in[0]->shape}, pool.window,
                            {pool.size[0], pool.size[1]}, channels);
  return {site.Finished(shape, pool.epilogue, 1)};
}

bool KeepsExamplesApart(const schema::Pool& /*pool*/, const Batched& batched) {
  return SlidesWithinExamples(batched);
}

}  // namespace zentf::ir
