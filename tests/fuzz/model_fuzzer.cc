// Gives the reader of exported models arbitrary bytes under a right checksum. It may reject them
// with InvalidArgument, or compile them; any other outcome is a finding.
//
// An input that has the format's name near its start is a whole file. Any other is only a graph,
// which mutator.cc can change node by node.
#include <sys/mman.h>
#include <unistd.h>

#include <string>
#include <system_error>

#include "engine/base/error.h"
#include "engine/storage/checksum.h"
#include "tensorflow_plugin/exported/model_file.h"
#include "tensorflow_plugin/exported/stored_graph.h"

namespace zentf::test {
namespace {

void TryFile(std::string_view contents) {
  static const int descriptor = memfd_create("model", 0);
  static const std::string path = StrCat("/proc/self/fd/", descriptor);
  const Caller caller(1);
  const auto size = static_cast<int64_t>(contents.size());
  if (ftruncate(descriptor, 0) != 0 || pwrite(descriptor, contents.data(), size, 0) != size)
    throw std::system_error(errno, std::generic_category());
  const uint64_t checksum = ChecksumOf(caller.context(), storage::File::Open(path), size);
  if (pwrite(descriptor, &checksum, sizeof(checksum), size) != sizeof(checksum))
    throw std::system_error(errno, std::generic_category());

  storage::DiskCache no_cache("", 0);
  const exported::ModelFile file(caller.context(), path, no_cache);
  for (const Json& function : file.functions().items())
    exported::CompileGraph(file.BytesOf(file.Find(function["graph"].string())));
}

}  // namespace
}  // namespace zentf::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  try {
    if (bytes.substr(0, 64).find("__metadata__") != std::string_view::npos) {
      zentf::test::TryFile(bytes);
    } else {
      zentf::exported::CompileGraph(bytes);
    }
  } catch (const zentf::InvalidArgument&) {
  }
  return 0;
}
