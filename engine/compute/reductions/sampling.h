// Choosing among a row of scores, with stock TensorFlow's ties, order and random numbers.
#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace zentf::compute {

// The first of the largest, NaN aside. 0 if none is above the lowest finite float.
int64_t IndexOfMaximum(std::span<const float> scores);

// Fills `best` with the indices of the highest scores. Of equals, the earlier ranks higher.
void SelectTop(std::span<const float> scores, bool sorted, std::span<int32_t> best);
void SelectTop(std::span<const int64_t> scores, std::span<int32_t> best);  // They come sorted.

// Philox 4x32-10 (Salmon et al., 2011), keyed as TensorFlow's stateless ops key it.
class Philox {
 public:
  // As after `skipped` calls of Uniform.
  Philox(int64_t seed, int64_t other_seed, int64_t skipped);

  double Uniform();  // In [0, 1).

 private:
  using Block = std::array<uint32_t, 4>;

  Block Encrypt(Block block) const;

  std::array<uint32_t, 2> key_;
  Block counter_;
  Block block_ = {};
  size_t used_ = 4;
};

// Draws classes by the softmax of the finite logits. With none finite it gives their number.
void Draw(std::span<const float> logits, Philox& random, std::span<int64_t> classes);

}  // namespace zentf::compute
