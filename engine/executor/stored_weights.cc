#include "engine/executor/stored_weights.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <type_traits>
#include <utility>

#include "engine/base/build_id.h"
#include "engine/base/cpu.h"
#include "engine/base/settings.h"
#include "engine/base/text.h"
#include "engine/microkernels/symmetric.h"
#include "engine/runtime/memory.h"

namespace zentf::executor {
namespace {

using compute::PackedForms;
using compute::PackedMatrix;
using storage::DiskCache;
using storage::Mapping;

// Less than this is made again sooner than a file is opened, and is not worth sharing.
constexpr size_t kLeastStoredBytes = 32 << 10;

// An entry is a sequence of fields, each starting at a cache line. Only the build that wrote an
// entry ever reads it, so structs are stored as they lie in memory.
class EntryWriter {
 public:
  template <typename Plain>
  void Put(const Plain& value) {
    static_assert(std::is_trivially_copyable_v<Plain>);
    const std::string& copy =
        copies_.emplace_back(reinterpret_cast<const char*>(&value), sizeof(value));
    PutBytes(copy.data(), copy.size());
  }

  // They must outlive the writer.
  void PutBytes(const void* data, size_t bytes) {
    static constexpr char kPadding[kCacheLine] = {};
    parts_.emplace_back(static_cast<const char*>(data), bytes);
    parts_.emplace_back(kPadding, -bytes % kCacheLine);
    bytes_ += bytes;
  }

  void PutMatrix(const PackedMatrix& matrix) {
    Put<compute::PanelLayout>(matrix);
    PutBytes(matrix.layout.words, matrix.word_bytes());
    PutBytes(matrix.layout.scales, matrix.scale_bytes());
  }

  void PutTensor(const Tensor& tensor) {
    Put(tensor.dtype);
    Put(tensor.shape.size());
    PutBytes(tensor.shape.data(), tensor.shape.size() * sizeof(int64_t));
    tensor.dtype == DType::kPacked ? PutMatrix(*tensor.as<PackedMatrix>())
                                   : PutBytes(tensor.data, tensor.bytes());
  }

  std::shared_ptr<const Mapping> AddTo(const Context& context, DiskCache& cache,
                                       std::string_view key) const {
    return bytes_ >= kLeastStoredBytes ? cache.Add(context, key, parts_) : nullptr;
  }

 private:
  std::deque<std::string> copies_;
  std::vector<std::string_view> parts_;
  size_t bytes_ = 0;
};

class EntryReader {
 public:
  explicit EntryReader(std::shared_ptr<const Mapping> entry)
      : entry_(std::move(entry)), rest_(entry_->bytes()) {}

  template <typename Plain>
  Plain Take() {
    Plain value;
    std::memcpy(&value, TakeBytes(sizeof(value)), sizeof(value));
    return value;
  }

  PackedMatrix TakeMatrix() {
    PackedMatrix matrix = {Take<compute::PanelLayout>(), nullptr};
    matrix.layout.words = static_cast<const float*>(TakeBytes(matrix.word_bytes()));
    const auto* scales = static_cast<const float*>(TakeBytes(matrix.scale_bytes()));
    matrix.layout.scales = matrix.scale_bytes() > 0 ? scales : nullptr;
    matrix.owner = CountAsWeights(entry_, matrix.word_bytes() + matrix.scale_bytes());
    return matrix;
  }

  Tensor TakeTensor() {
    const auto dtype = Take<DType>();
    const auto rank = Take<size_t>();
    const auto* sizes = static_cast<const int64_t*>(TakeBytes(rank * sizeof(int64_t)));
    Tensor tensor(dtype, {sizes, sizes + rank}, nullptr);
    if (dtype == DType::kPacked) {
      tensor.owner = std::make_shared<PackedMatrix>(TakeMatrix());
      tensor.data = tensor.owner.get();
    } else {
      tensor.owner = CountAsWeights(entry_, tensor.bytes());
      tensor.data = const_cast<void*>(TakeBytes(tensor.bytes()));
    }
    return tensor;
  }

 private:
  const void* TakeBytes(size_t bytes) {
    return std::exchange(rest_, rest_.substr(bytes + -bytes % kCacheLine)).data();
  }

  const std::shared_ptr<const Mapping> entry_;
  std::string_view rest_;
};

class StoredForms : public PackedForms::Store {
 public:
  StoredForms(std::shared_ptr<DiskCache> cache, std::string key, const Tensor& original)
      : cache_(std::move(cache)), key_(std::move(key)), original_(original.Borrowed()) {}

  PackedForms::Matrices Get(const Context& context, const PackedForms::Key& form,
                            FunctionRef<PackedForms::Matrices()> make) override {
    const std::string key =
        StrCat(key_, " form ", static_cast<int>(form.layout), " ", form.parts, " ",
               static_cast<int>(form.scheme.weights), " ", form.scheme.rotated);
    std::shared_ptr<const Mapping> entry = cache_->Find(context, key);
    if (entry == nullptr) {
      PackedForms::Matrices made = make();
      EntryWriter writer;
      writer.Put(made.size());
      for (const PackedMatrix& matrix : made) writer.PutMatrix(matrix);
      entry = writer.AddTo(context, *cache_, key);
      ReleaseOriginal();
      if (entry == nullptr) return made;
      made.clear();
      ReleaseIdleWeightPages();
    }
    EntryReader reader(entry);
    PackedForms::Matrices matrices(reader.Take<size_t>());
    for (PackedMatrix& matrix : matrices) matrix = reader.TakeMatrix();
    return matrices;
  }

  void ReleaseOriginal() override { storage::ReleaseIfMapped(original_.data, original_.bytes()); }

 private:
  const std::shared_ptr<DiskCache> cache_;
  const std::string key_;
  const Tensor original_;
};

}  // namespace

// The CPU and the build decide how weights are packed, and the last bits of a recipe's results.
// Hosts whose CPUs have one name may differ in VNNI, which a hypervisor can hide.
StoredWeights::StoredWeights(std::shared_ptr<DiskCache> cache, const std::string& description)
    : cache_(std::move(cache)),
      key_(StrCat(BuildId(), " ", GetCpu().name, " ", NameOf(ActiveIsa()),
                  microkernels::ActiveKernels().symmetric.adds_pairs ? " " : " VNNI ",
                  description)) {}

std::vector<Tensor> StoredWeights::Results(const Context& context, std::span<const Tensor> sources,
                                           FunctionRef<std::vector<Tensor>()> derive) const {
  std::shared_ptr<const Mapping> entry = cache_->Find(context, key_);
  if (entry == nullptr) {
    std::vector<Tensor> made = derive();
    const auto is_view = [&](const Tensor& result) {
      return std::ranges::any_of(sources, [&](const Tensor& each) { return result.LiesIn(each); });
    };
    if (std::ranges::all_of(made, is_view)) return made;
    EntryWriter writer;
    writer.Put(made.size());
    for (const Tensor& result : made) writer.PutTensor(result);
    entry = writer.AddTo(context, *cache_, key_);
    for (const Tensor& source : sources) storage::ReleaseIfMapped(source.data, source.bytes());
    if (entry == nullptr) return made;
    made.clear();
    ReleaseIdleWeightPages();
  }
  EntryReader reader(entry);
  std::vector<Tensor> results(reader.Take<size_t>());
  for (Tensor& result : results) result = reader.TakeTensor();
  storage::ReleaseIfMapped(entry->bytes().data(), entry->bytes().size());  // It may only be packed.
  return results;
}

std::unique_ptr<PackedForms::Store> StoredWeights::FormsOf(size_t index,
                                                           const Tensor& result) const {
  return std::make_unique<StoredForms>(cache_, StrCat(key_, " result ", index), result);
}

}  // namespace zentf::executor
