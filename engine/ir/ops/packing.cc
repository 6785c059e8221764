#include "engine/ir/ops.h"

namespace zentf::ir {
namespace {

Types Packed(Value matrix, bool transposed) {
  return {
      {DType::kPacked, Shape{matrix->dim(transposed ? 1 : 0), matrix->dim(transposed ? 0 : 1)}}};
}

}  // namespace

Types Infer(const schema::PackCodes& pack, const Site& site) {
  return Packed(site.in[0], pack.transposed);
}
Types Infer(const schema::Compress& compress, const Site& site) {
  return Packed(site.in[0], compress.transposed);
}

bool KeepsExamplesApart(const schema::PackCodes& /*operation*/, const Batched& /*batched*/) {
  return false;
}

bool KeepsExamplesApart(const schema::Compress& /*operation*/, const Batched& /*batched*/) {
  return false;
}

}  // namespace zentf::ir
