#include "tensorflow_plugin/schema/program.h"

#include <cstring>
#include <type_traits>
#include <utility>

#include "tensorflow_plugin/base/error.h"
#include "tensorflow_plugin/base/version.h"

namespace zentf::schema {
namespace {

// Walks a value's fields in order, so that one description serves both directions.
// A Stream has Bytes(pointer, size) and Count(size), and fills in the arguments when it reads.
template <typename Stream, typename T>
void Transfer(Stream& stream, T& value);

template <typename Stream, size_t... kIndex>
void TransferOperation(Stream& stream, Operation& operation, std::index_sequence<kIndex...>) {
  auto index = static_cast<uint8_t>(operation.index());
  Transfer(stream, index);
  Require(index < sizeof...(kIndex), "The region's program has an unknown operation");
  if (index != operation.index())
    ((index == kIndex ? void(operation.emplace<kIndex>()) : void()), ...);
  std::visit([&](auto& alternative) { Transfer(stream, alternative); }, operation);
}

template <typename Stream, typename T>
void Transfer(Stream& stream, T& value) {
  const auto each = [&](auto&... fields) { (Transfer(stream, fields), ...); };
  if constexpr (std::is_scalar_v<T>) {
    stream.Bytes(&value, sizeof(value));
  } else if constexpr (std::is_same_v<T, Operand>) {
    each(value.kind, value.index, value.constant);
  } else if constexpr (std::is_same_v<T, Instruction>) {
    each(value.opcode, value.operands);
  } else if constexpr (std::is_same_v<T, Operation>) {
    TransferOperation(stream, value, std::make_index_sequence<std::variant_size_v<Operation>>());
  } else if constexpr (requires { value.Fields(); }) {
    std::apply(each, value.Fields());
  } else {
    if constexpr (requires { value.resize(0); }) value.resize(stream.Count(value.size()));
    for (auto& element : value) Transfer(stream, element);
  }
}

struct Writer {
  std::string bytes;

  void Bytes(const void* data, size_t size) { bytes.append(static_cast<const char*>(data), size); }
  uint32_t Count(size_t size) {
    const auto count = static_cast<uint32_t>(size);
    Bytes(&count, sizeof(count));
    return count;
  }
};

struct Reader {
  std::string_view bytes;

  void Expect(size_t size) const { Require(size <= bytes.size(), "The region's program is cut"); }
  void Bytes(void* data, size_t size) {
    Expect(size);
    std::memcpy(data, bytes.data(), size);
    bytes.remove_prefix(size);
  }
  uint32_t Count(size_t /*old_size*/) {
    uint32_t count = 0;
    Bytes(&count, sizeof(count));
    Expect(count);
    return count;
  }
};

}  // namespace

bool IsFused(const Operation& operation) {
  static const size_t kFirstGlue = Operation(Constant()).index();
  return operation.index() < kFirstGlue || std::holds_alternative<Loop>(operation);
}

std::string OpName(const Operation& operation) {
  return std::visit([](const auto& each) { return StrCat("_Zentf", each.kName); }, operation);
}

std::string Encode(const Program& program) {
  Writer writer;
  std::string version = kVersion;
  Program copy = program;
  Transfer(writer, version);
  Transfer(writer, copy);
  return std::move(writer.bytes);
}

Program Decode(std::string_view bytes) {
  Reader reader{bytes};
  std::string version;
  Transfer(reader, version);
  Require(version == kVersion, "The graph was optimised by zentf ", version, ", but this is zentf ",
          kVersion, ". Install the same version in every process of the cluster.");
  Program program;
  Transfer(reader, program);
  return program;
}

}  // namespace zentf::schema
