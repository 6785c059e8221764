#include "onnxruntime_plugin/ort/api.h"

#include <charconv>
#include <new>
#include <stdexcept>
#include <string_view>

#include "engine/base/error.h"

namespace zentf::ort {
namespace {

// Earlier ones cannot load a plugin, or fail on a graph of which it takes only a part.
constexpr Release kOldestRelease = {1, 23, 2};

Release Parse(std::string_view text) {
  Release numbers = {};
  const char* end = text.data() + text.size();
  const char* next = text.data();
  for (int& number : numbers) {
    next = std::from_chars(next, end, number).ptr;
    if (next != end) ++next;
  }
  return numbers;
}

}  // namespace

OrtStatus* FindFunctions(const OrtApiBase& base) {
  const void* table = nullptr;
  const auto find = [&]<typename Function>(Function*& function, int place) {
    function = static_cast<Function* const*>(table)[place];
  };
#define ZENTF_FIND(place, Result, name, parameters) find(name, place);
  release = Parse(base.GetVersionString());
  if (release < kOldestRelease) {
    table = base.GetApi(1);
    decltype(CreateStatus) create_status = nullptr;
    find(create_status, 0);
    const std::string message =
        StrCat("zentf needs ONNX Runtime 1.23.2 or later, and this is ", base.GetVersionString());
    return create_status(ORT_FAIL, message.c_str());
  }
  table = base.GetApi(kApiVersion);
  ZENTF_ORT_FUNCTIONS(ZENTF_FIND)
  if (release >= Release{1, 24, 0}) {
    table = base.GetApi(24);
    ZENTF_ORT_LATER_FUNCTIONS(ZENTF_FIND)
  }
  table = GetEpApi();
  ZENTF_ORT_PROVIDER_FUNCTIONS(ZENTF_FIND)
#undef ZENTF_FIND
  return nullptr;
}

void Check(OrtStatus* status) {
  if (status == nullptr) return;
  const std::string message = GetErrorMessage(status);
  ReleaseStatus(status);
  throw std::runtime_error(message);
}

OrtStatus* StatusOf(FunctionRef<void()> work) noexcept {
  try {
    work();
    return nullptr;
  } catch (const InvalidArgument& fault) {
    return CreateStatus(ORT_INVALID_ARGUMENT, fault.what());
  } catch (const std::bad_alloc&) {
    return CreateStatus(ORT_FAIL, "zentf has run out of memory");
  } catch (const std::exception& fault) {
    return CreateStatus(ORT_FAIL, fault.what());
  }
}

}  // namespace zentf::ort
