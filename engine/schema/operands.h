// The inputs of a fused operation are one flat list. These give its parts their names, so that the
// order is known in this file alone. `T` is an ir::Value in the compiler, and a Tensor in a step.
#pragma once

#include <span>
#include <type_traits>
#include <vector>

#include "engine/base/small_vector.h"
#include "engine/schema/products.h"
#include "engine/schema/quantisation.h"
#include "engine/schema/windows.h"

namespace zentf::schema {

// Takes `count` inputs off the front.
template <typename T>
std::span<T> Take(std::span<T>& inputs, size_t count) {
  const std::span<T> taken = inputs.first(count);
  inputs = inputs.subspan(count);
  return taken;
}

template <typename T>
using ListOf = std::vector<std::remove_const_t<T>>;

// What a product or a convolution has for itself, apart from the input that it may share.
template <typename T>
struct LayerOperands {
  T* weights = nullptr;  // A product's b, or a filter.
  std::span<T> epilogue;

  static LayerOperands TakeFrom(std::span<T>& inputs, int64_t epilogue_inputs) {
    T* weights = Take(inputs, 1).data();
    return {weights, Take(inputs, epilogue_inputs)};
  }

  void AppendTo(ListOf<T>& list) const {
    list.push_back(*weights);
    list.insert(list.end(), epilogue.begin(), epilogue.end());
  }
};

template <typename T>
struct ProductOperands {
  T& a;
  LayerOperands<T> layer;
};

template <typename T>
ProductOperands<T> OperandsOf(const MatMul& matmul, std::span<T> inputs) {
  T& a = Take(inputs, 1)[0];
  return {a, LayerOperands<T>::TakeFrom(inputs, EpilogueInputs(matmul.epilogue))};
}

template <typename T>
struct TopOperands {
  ProductOperands<T> product;
  T& k;
};

template <typename T>
TopOperands<T> OperandsOf(const MatMulTop& top, std::span<T> inputs) {
  return {OperandsOf(top.product, inputs), inputs.back()};
}

template <typename T>
struct GatedOperands {
  T& a;
  LayerOperands<T> gate;
  LayerOperands<T> gated;  // Without its epilogue's last input, which is the gate's result.
};

template <typename T>
GatedOperands<T> OperandsOf(const GatedMatMul& both, std::span<T> inputs) {
  T& a = Take(inputs, 1)[0];
  return {a, LayerOperands<T>::TakeFrom(inputs, EpilogueInputs(both.gate.epilogue)),
          LayerOperands<T>::TakeFrom(inputs, EpilogueInputs(both.gated.epilogue) - 1)};
}

// Of the members of a MatMulGroup, which all read `input`, or the stages of a ConvChain.
template <typename T>
struct MemberOperands {
  T& input;
  SmallVector<LayerOperands<T>> members;
};

template <typename T, typename Member>
MemberOperands<T> OperandsOf(const std::vector<Member>& members, std::span<T> inputs) {
  MemberOperands<T> operands = {Take(inputs, 1)[0], {}};
  for (const Member& member : members)
    operands.members.push_back(LayerOperands<T>::TakeFrom(inputs, EpilogueInputs(member.epilogue)));
  return operands;
}

template <typename T>
struct ConvOperands {
  T& image;  // Its first part, if it has several.
  LayerOperands<T> layer;
  std::span<T> more_parts;
  std::span<T> prologue;     // Without its input 0, which is the image.
  std::span<T> levels = {};  // Of the result, if that is codes.

  ListOf<T> List() const {
    ListOf<T> list = {image};
    layer.AppendTo(list);
    for (const std::span<T> some : {more_parts, prologue, levels})
      list.insert(list.end(), some.begin(), some.end());
    return list;
  }
};

template <typename T>
ConvOperands<T> OperandsOf(const Conv& conv, std::span<T> inputs) {
  T& image = Take(inputs, 1)[0];
  return {image, LayerOperands<T>::TakeFrom(inputs, EpilogueInputs(conv.epilogue)),
          Take(inputs, conv.parts - 1), Take(inputs, EpilogueInputs(conv.prologue)), inputs};
}

template <typename T>
ConvOperands<T> OperandsOf(const Quantise& quantise, std::span<T> inputs) {
  T& image = Take(inputs, 1)[0];
  return {image, LayerOperands<T>::TakeFrom(inputs, 0), Take(inputs, quantise.parts - 1), inputs};
}

template <typename T>
struct PoolOperands {
  T& image;  // As in a Conv.
  std::span<T> epilogue;
  std::span<T> more_parts;

  ListOf<T> List() const {
    ListOf<T> list = {image};
    for (const std::span<T> some : {epilogue, more_parts})
      list.insert(list.end(), some.begin(), some.end());
    return list;
  }
};

template <typename T>
PoolOperands<T> OperandsOf(const Pool& pool, std::span<T> inputs) {
  T& image = Take(inputs, 1)[0];
  return {image, Take(inputs, EpilogueInputs(pool.epilogue)), inputs};
}

}  // namespace zentf::schema
