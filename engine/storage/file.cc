#include "engine/storage/file.h"

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <system_error>
#include <vector>

namespace zentf::storage {
namespace {

[[noreturn]] void ThrowError(int number) {
  throw std::system_error(number, std::generic_category());
}

// The bytes that a read or a write has moved, which are none if a signal interrupted it.
size_t BytesMoved(ssize_t result) {
  if (result < 0 && errno == EINTR) return 0;
  if (result <= 0) ThrowError(result < 0 ? errno : ENODATA);
  return result;
}

}  // namespace

File::File(int descriptor) : descriptor_(descriptor) {
  if (descriptor < 0) ThrowError(errno);
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

// Without O_NONBLOCK, a named pipe would make it wait for a writer.
File File::Open(const std::string& path) {
  return File(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

File File::CreateUnique(std::string& path) { return File(mkostemp(path.data(), O_CLOEXEC)); }

File File::CreateUnnamed(const std::string& folder) {
  return File(open(folder.c_str(), O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR));
}

struct stat File::Status() const {
  struct stat status = {};
  if (fstat(descriptor_, &status) != 0) ThrowError(errno);
  return status;
}

void File::Read(int64_t offset, std::span<char> bytes) const {
  while (!bytes.empty()) {
    const size_t count = BytesMoved(pread(descriptor_, bytes.data(), bytes.size(), offset));
    bytes = bytes.subspan(count);
    offset += static_cast<int64_t>(count);
  }
}

void File::Append(std::span<const std::string_view> parts) const {
  std::vector<iovec> pieces;
  for (const std::string_view part : parts) {
    if (!part.empty()) pieces.push_back({const_cast<char*>(part.data()), part.size()});
  }
  for (std::span rest = pieces; !rest.empty();) {
    const auto at_once = static_cast<int>(std::min<size_t>(rest.size(), IOV_MAX));
    size_t count = BytesMoved(writev(descriptor_, rest.data(), at_once));
    for (; !rest.empty() && count >= rest[0].iov_len; rest = rest.subspan(1))
      count -= rest[0].iov_len;
    if (count > 0)
      rest[0] = {static_cast<char*>(rest[0].iov_base) + count, rest[0].iov_len - count};
  }
}

}  // namespace zentf::storage
