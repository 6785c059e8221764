// A group of nodes that ONNX Runtime has replaced by one, which we run.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <unordered_map>

#include "onnxruntime_plugin/lowering/size_guards.h"
#include "onnxruntime_plugin/provider/session.h"
#include "onnxruntime_plugin/provider/signature.h"

namespace zentf::onnx {

// Many threads may run it at once.
class Region {
 public:
  // It copies the model's constants, so their handles must be valid.
  Region(std::unique_ptr<Model> model, std::shared_ptr<Session> session);

  // Throws InvalidArgument, which names the node at fault.
  void Run(ort::OrtKernelContext* context);

 private:
  // The engine's model. Its parameters are the region's inputs and then its weights.
  struct Program {
    std::unique_ptr<executor::Model> model;
    std::vector<executor::Buffer> weights;
  };

  // For the calls that a signature admits, and for which some guards hold.
  struct Specialisation {
    Signature signature;
    SizeGuards guards;
    Program optimised;
    // It does just what the nodes say, and so decides what an error is, and whose.
    Program literal;
    std::once_flag has_literal;
  };

  std::shared_ptr<Specialisation> Find(std::span<const Dims> shapes);
  std::shared_ptr<Specialisation> Specialise(std::span<const Dims> shapes);
  // It is optimised if there are guards. Throws Refusal.
  Program Compile(const Signature& signature, std::span<const Dims> shapes,
                  SizeGuards* guards) const;
  executor::WeightKey KeyOfFeed(size_t input, const void* data);

  const std::shared_ptr<Session> session_;
  const std::unique_ptr<Model> model_;
  std::unordered_map<const Tensor*, std::shared_ptr<Initialiser>> initialisers_;
  std::vector<std::atomic<const void*>> last_feeds_;  // For each input.
  std::mutex compiling_;
  std::shared_mutex listing_;
  std::deque<std::shared_ptr<Specialisation>> specialisations_;  // The oldest is first.
};

}  // namespace zentf::onnx
