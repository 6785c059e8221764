#include "tensorflow_plugin/exported/model_file.h"

#include <algorithm>
#include <charconv>
#include <tuple>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/version.h"
#include "engine/storage/checksum.h"

namespace zentf::exported {
namespace {

using storage::File;
using storage::kChecksumBytes;

constexpr int64_t kLengthBytes = 8;
constexpr uint64_t kMostHeaderBytes = 100'000'000;  // As in safetensors.

// The header starts so, which tells a damaged export from another kind of file.
constexpr std::string_view kSignature = R"({"__metadata__":{"format":"zentf","version":")";

// The copy of a larger model would leave its packed weights no room.
constexpr int64_t kMostCopiedShareOfCache = 3;

constexpr std::pair<std::string_view, DType> kStoredTypes[] = {
    {"F32", DType::kFloat}, {"F16", DType::kHalf}, {"BF16", DType::kBFloat16},
    {"I8", DType::kInt8},   {"U8", DType::kUInt8}, {"I32", DType::kInt32},
    {"I64", DType::kInt64}, {"BOOL", DType::kBool}};

std::string ReadUpTo(const File& file, int64_t offset, int64_t count) {
  std::string bytes(std::clamp<int64_t>(file.size() - offset, 0, count), '\0');
  file.Read(offset, bytes);
  return bytes;
}

// Before anything else, since a later version may differ in all the rest.
void CheckSignatureAndVersion(const File& file) {
  const std::string start = ReadUpTo(file, kLengthBytes, std::ssize(kSignature) + 20);
  Require(file.size() > 0, "the file is empty");
  Require(start.empty() || !kSignature.starts_with(start), "the file is cut short");
  Require(start.starts_with(kSignature),
          "it is not a model from zentf.export, or its start is damaged");
  int64_t version = 0;
  std::from_chars(start.data() + kSignature.size(), start.data() + start.size(), version);
  Require(version >= 1, "the file is damaged: it has no version");
  Require(version <= kFormatVersion, "it has version ", version, " of the format, and zentf ",
          kVersion, " reads up to version ", kFormatVersion, "; install a newer zentf");
}

StoredTensor ReadTensor(const Json& entry, int64_t data_start) {
  const auto* type = std::ranges::find(kStoredTypes, entry["dtype"].string(),
                                       &std::pair<std::string_view, DType>::first);
  Require(type != std::end(kStoredTypes), "a tensor has an unknown type");
  StoredTensor tensor = {type->second, {}, 0, static_cast<int64_t>(SizeOf(type->second))};
  // The sizes beside a zero count too, since strides are their products.
  int64_t extent = tensor.bytes;
  for (const Json& size : entry["shape"].items()) {
    tensor.shape.push_back(size.integer());
    Require(size.integer() >= 0 &&
                !__builtin_mul_overflow(extent, std::max<int64_t>(size.integer(), 1), &extent),
            "a tensor has an impossible shape");
  }
  tensor.bytes *= Product(tensor.shape);
  const Json::List& offsets = entry["data_offsets"].items();
  int64_t end = 0;
  Require(offsets.size() == 2 && offsets[0].integer() >= 0 &&
              !__builtin_add_overflow(data_start, offsets[1].integer(), &end) &&
              offsets[1].integer() >= offsets[0].integer() &&
              offsets[1].integer() - offsets[0].integer() == tensor.bytes &&
              (end - tensor.bytes) % SizeOf(tensor.dtype) == 0,
          "a tensor's place does not fit its shape");
  tensor.offset = end - tensor.bytes;
  return tensor;
}

bool IsSameWrite(const struct stat& a, const struct stat& b) {
  return std::tie(a.st_size, a.st_mtim.tv_sec, a.st_mtim.tv_nsec, a.st_ctim.tv_sec,
                  a.st_ctim.tv_nsec) == std::tie(b.st_size, b.st_mtim.tv_sec, b.st_mtim.tv_nsec,
                                                 b.st_ctim.tv_sec, b.st_ctim.tv_nsec);
}

}  // namespace

ModelFile::ModelFile(const Context& context, const std::string& path, storage::DiskCache& cache) {
  File file = File::Open(path);
  verified_ = file.Status();
  Require(S_ISREG(verified_.st_mode),
          "it is not a file; `zentf export` makes one of a saved model");
  ReadHeader(file);
  const std::optional<uint64_t> checksum = VerifiedChecksum(context, file);
  Require(checksum.has_value(), "the file is damaged: its checksum does not match its contents");
  checksum_ = *checksum;
  Map(context, std::move(file), cache);
}

void ModelFile::ReadHeader(const File& file) {
  CheckSignatureAndVersion(file);
  uint64_t length = 0;
  file.Read(0, {reinterpret_cast<char*>(&length), sizeof(length)});
  Require(length <= kMostHeaderBytes, "the file is damaged: its header has an impossible length");
  const int64_t data_start = kLengthBytes + static_cast<int64_t>(length);
  Require(data_start <= verified_.st_size, "the file is cut short: it ends within its header");
  int64_t end = data_start;
  try {
    const Json header = Json::Parse(ReadUpTo(file, kLengthBytes, data_start - kLengthBytes));
    functions_ = Json::Parse(header["__metadata__"]["functions"].string());
    for (const auto& [name, entry] : header.members()) {
      if (name == "__metadata__") continue;
      const StoredTensor& tensor = tensors_[name] = ReadTensor(entry, data_start);
      end = std::max(end, tensor.offset + tensor.bytes);
    }
  } catch (const InvalidArgument& fault) {
    Reject("the file is damaged: ", fault.what());
  }
  Require(end <= verified_.st_size, "the file is cut short: it has ", verified_.st_size, " of ",
          end, " bytes");
  Require(end == verified_.st_size, "the file is damaged: it has ", verified_.st_size - end,
          " bytes too many");
}

void ModelFile::Map(const Context& context, File file, storage::DiskCache& cache) {
  const auto direct = std::make_shared<storage::Mapping>(file);
  const std::string_view whole = direct->bytes();
  Require(std::ssize(whole) == verified_.st_size, "the file changed while it was being loaded");
  const std::string key = StrCat("model ", checksum_, " ", whole.size());
  mapping_ = cache.Find(context, key);
  if (mapping_ == nullptr && std::ssize(whole) <= cache.most_bytes() / kMostCopiedShareOfCache) {
    const std::string_view contents = whole.substr(0, whole.size() - kChecksumBytes);
    mapping_ = cache.Add(context, key, {&contents, 1});
  }
  const std::string_view ending(reinterpret_cast<const char*>(&checksum_), kChecksumBytes);
  if (mapping_ != nullptr && mapping_->bytes().size() == whole.size() &&
      mapping_->bytes().ends_with(ending) && IsSameWrite(verified_, file.Status())) {
    return storage::ReleaseIfMapped(mapping_->bytes().data(), whole.size());
  }
  mapping_ = direct;
  original_.emplace(std::move(file));
  RequireUnchanged();
}

const StoredTensor& ModelFile::Find(std::string_view name) const {
  const auto found = tensors_.find(name);
  Require(found != tensors_.end(), "it lacks the tensor '", name, "'");
  return found->second;
}

// A new time alone proves nothing: `touch` gives one, and so does renaming another file over this.
void ModelFile::RequireUnchanged() const {
  if (!original_) return;
  const struct stat now = original_->Status();
  const std::scoped_lock lock(mutex_);
  if (IsSameWrite(now, verified_)) return;
  Require(VerifiedChecksum(Caller(1).context(), *original_) == checksum_,
          "the file was overwritten while it was loaded; load it again");
  verified_ = now;
}

}  // namespace zentf::exported
