// Ops, and the attributes with which TensorFlow constructs their kernels.
#pragma once

#include <string>
#include <vector>

#include "engine/base/dims.h"
#include "tensorflow_plugin/tf/types.h"

namespace zentf::tf {

// Each part is in the syntax of REGISTER_OP. The outputs' shapes are left unknown.
struct OpDefinition {
  std::string name;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<std::string> attributes;
  bool stateful = false;
};

// TensorFlow aborts the process if the name is taken.
void RegisterOp(const OpDefinition& op);

class Attributes {
 public:
  explicit Attributes(TF_OpKernelConstruction* construction) : construction_(construction) {}

  bool Bool(const char* name) const;
  int64_t Integer(const char* name) const;
  Dims Integers(const char* name) const;
  std::string String(const char* name) const;
  std::vector<TF_DataType> Types(const char* name) const;

 private:
  struct Size {
    int32_t elements = 0;  // Of a list.
    int32_t bytes = 0;     // Of a string.
  };

  Size SizeOf(const char* name) const;

  TF_OpKernelConstruction* construction_;
};

}  // namespace zentf::tf
