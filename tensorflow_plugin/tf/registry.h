// Ops, and the attributes with which TensorFlow constructs their kernels.
#pragma once

#include <string>
#include <vector>

#include "tensorflow_plugin/tf/types.h"

namespace zentf::tf {

// Each part is in the syntax of REGISTER_OP. The outputs' shapes are left unknown.
struct OpDefinition {
  std::string name;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<std::string> attributes;
};

// TensorFlow aborts the process if the name is taken.
void RegisterOp(const OpDefinition& op);

class Attributes {
 public:
  explicit Attributes(TF_OpKernelConstruction* construction) : construction_(construction) {}

  std::string String(const char* name) const;

 private:
  TF_OpKernelConstruction* construction_;
};

}  // namespace zentf::tf
