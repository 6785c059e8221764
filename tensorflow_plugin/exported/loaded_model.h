// An exported model, running on the engine with nothing of TensorFlow in the process.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "engine/api/engine.h"
#include "tensorflow_plugin/exported/model_file.h"
#include "tensorflow_plugin/exported/stored_graph.h"

namespace zentf::exported {

// The file is at fault, and not a call's inputs. The text starts with its path.
class BadFile : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// An input or an output. A size that each call chooses is -1.
struct Signature : graphdef::Declaration {
  std::string name;
};

// One way of calling the model. Many threads may run it at once. If it has variables that it writes
// to, they take turns.
class LoadedFunction {
 public:
  // `description` is one of the file's functions. The file must outlive this object.
  LoadedFunction(const ModelFile& file, const Json& description,
                 std::shared_ptr<storage::DiskCache> cache);

  const std::vector<Signature>& inputs() const { return inputs_; }
  const std::vector<Signature>& outputs() const { return outputs_; }
  bool has_state() const { return !magnitudes_.empty(); }

  std::vector<steps::Tensor> Run(std::span<const steps::Tensor> arguments);

 private:
  executor::Buffer BufferFor(const ModelFile& file, const Feed& feed);
  void Check(std::span<const steps::Tensor> arguments) const;

  std::vector<Signature> inputs_, outputs_;
  std::vector<executor::Buffer> buffers_;              // Those of the arguments are blank.
  std::vector<std::pair<size_t, int64_t>> arguments_;  // The place of each among the buffers.
  std::optional<executor::Model> model_;
  std::deque<std::optional<float>> magnitudes_;  // One for each state, for its Buffer.
  std::mutex state_mutex_;
};

class LoadedModel {
 public:
  // Throws BadFile.
  explicit LoadedModel(const std::string& path);

  const ModelFile& file() const { return *file_; }

  // Only the first function is compiled when the model is loaded. Throws BadFile.
  LoadedFunction& function(size_t index);

  // Throws InvalidArgument for bad inputs, and BadFile.
  std::vector<steps::Tensor> Run(size_t index, std::span<const steps::Tensor> arguments);

 private:
  struct Lazy {
    std::mutex mutex;
    std::atomic<LoadedFunction*> ready = nullptr;
    std::optional<LoadedFunction> function;
  };

  template <typename Work>
  void BlamingFile(const Work& work) const;

  const std::string path_;
  const std::shared_ptr<storage::DiskCache> cache_ = storage::DiskCache::FromEnvironment();
  std::optional<ModelFile> file_;
  std::deque<Lazy> functions_;
};

}  // namespace zentf::exported
