// What TensorFlow knows about the graph that it hands to the pass.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tensorflow_plugin/tf/types.h"

namespace zentf::tf {

// Whether this thread runs Grappler for tf_optimizer.OptimizeGraph, as freezing and the converters
// to TFLite, TensorRT and TensorFlow.js do. Nothing in the graph or the item says so.
bool IsConverting();

class GrapplerItem {
 public:
  explicit GrapplerItem(const TF_GrapplerItem* item) : item_(item) {}

  std::vector<std::string> PreservedNodes() const;
  std::vector<std::string> FetchedNodes() const;

  // A serialised OpInfo.TensorProperties for each output, or none if inference failed. The first
  // call infers the whole graph.
  std::vector<std::string> OutputProperties(const std::string& node);

 private:
  const TF_GrapplerItem* item_;
  std::shared_ptr<TF_GraphProperties> properties_;
  bool inferred_ = false;
};

}  // namespace zentf::tf
