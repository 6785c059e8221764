#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "engine/base/function_ref.h"
#include "engine/compute/weights/packing.h"

namespace zentf::compute {

// The packed copies of one tensor that never changes. Each is made on first use, once.
class PackedForms {
 public:
  using Matrices = std::vector<PackedMatrix>;

  // Everything on which the packed bytes depend, apart from the tensor.
  struct Key {
    // The last two are for symmetric filters; see AsFilter.
    enum class Layout { kMatrix, kTransposed, kFilter, kWinograd, kRunsOfRows, kRunsOfTaps };
    Layout layout = Layout::kMatrix;
    int64_t parts = 1;  // Groups of a filter, or positions of a Winograd tile.
    Scheme scheme = {};

    bool operator==(const Key&) const = default;
  };

  // Where forms outlive the process.
  class Store {
   public:
    virtual ~Store() = default;
    virtual Matrices Get(const Context& context, const Key& key, FunctionRef<Matrices()> make) = 0;
    virtual void ReleaseOriginal() = 0;  // The tensor has been read, and need not stay resident.
  };

  // Forms that are not `kept` serve one call, of a weight that changes too often to be cached.
  explicit PackedForms(bool kept = true, std::unique_ptr<Store> store = nullptr)
      : kept_(kept), store_(std::move(store)) {}

  bool kept() const { return kept_; }

  // What `examine` says of the tensor, which it is asked only until it has answered once.
  bool NeedsDirectSums(FunctionRef<bool()> examine) {
    if (direct_sums_ < 0) {
      direct_sums_ = examine() ? 1 : 0;
      if (store_ != nullptr) store_->ReleaseOriginal();
    }
    return direct_sums_ == 1;
  }

  // Takes no lock once the form exists.
  const Matrices& Get(const Context& context, const Key& key, FunctionRef<Matrices()> make);

 private:
  struct Form {
    Key key;
    Matrices matrices;
    const Form* older;
  };

  const Matrices* Find(const Key& key) const;

  const bool kept_;
  const std::unique_ptr<Store> store_;
  std::atomic<int> direct_sums_ = -1;
  std::atomic<const Form*> newest_ = nullptr;
  std::mutex making_;
  std::vector<std::unique_ptr<Form>> forms_;
};

// The right operand of a product or a convolution.
struct Weights {
  const void* data = nullptr;
  DType dtype = DType::kFloat;
  PackedForms* forms = nullptr;  // Null if the values may differ at the next call.
  Precision precision = {};
};

}  // namespace zentf::compute
