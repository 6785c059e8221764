#include "engine/schema/codec.h"

#include <cstring>
#include <type_traits>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/version.h"
#include "engine/schema/verify.h"

namespace zentf::schema {
namespace {

// Bounds the recursion. Loops nest three deep.
constexpr int kMaxNesting = 8;

// Walks a value's fields in order, so that one description serves both directions.
// A Stream has Bytes(pointer, size) and Count(size), and fills in the arguments when it reads.
template <typename Stream, typename T>
void Transfer(Stream& stream, T& value) {
  if constexpr (std::is_same_v<T, bool>) {
    uint8_t byte = value;
    stream.Bytes(&byte, 1);
    value = byte != 0;
  } else if constexpr (std::is_scalar_v<T>) {
    stream.Bytes(&value, sizeof(value));
  } else if constexpr (std::is_same_v<T, Operation>) {
    auto index = static_cast<uint8_t>(value.index());
    Transfer(stream, index);
    Require(index < std::size(kOperationNames), "The program has an unknown operation");
    Require(++stream.nesting <= kMaxNesting, "The program is nested too deeply");
    if (index != value.index()) value = BlankOperation(index);
    std::visit([&](auto& alternative) { Transfer(stream, alternative); }, value);
    --stream.nesting;
  } else if constexpr (HasFields<T>) {
    std::apply([&](auto&... fields) { (Transfer(stream, fields), ...); }, value.Fields());
  } else {
    if constexpr (requires { value.resize(0); }) value.resize(stream.Count(value.size()));
    for (auto& element : value) Transfer(stream, element);
  }
}

struct Writer {
  std::string bytes;
  int nesting = 0;

  void Bytes(const void* data, size_t size) { bytes.append(static_cast<const char*>(data), size); }
  uint32_t Count(size_t size) {
    const auto count = static_cast<uint32_t>(size);
    Bytes(&count, sizeof(count));
    return count;
  }
};

struct Reader {
  std::string_view bytes;
  int nesting = 0;

  void Expect(size_t size) const { Require(size <= bytes.size(), "The program is cut"); }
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

template <typename T>
std::string BytesOf(T value) {
  Writer writer;
  Transfer(writer, value);
  return std::move(writer.bytes);
}

// Gives the name of a type, and adds the lines of the structs and enums in it. Those of a field
// are named after it, as in "Layout.kind".
template <typename T>
std::string Describe(const std::string& name, std::string& lines) {
  std::string members;
  if constexpr (std::is_enum_v<T>) {
    for (int value = 0; value <= UINT8_MAX; ++value) {
      const std::string_view member = NameOf(static_cast<T>(value));
      if (!member.empty()) members += StrCat(" ", member, "=", value);
    }
  } else if constexpr (std::is_scalar_v<T>) {
    return StrCat(std::is_floating_point_v<T> ? "f" : "i", 8 * sizeof(T));
  } else if constexpr (std::is_same_v<T, Operation>) {
    return "Operation";
  } else if constexpr (HasFields<T>) {
    const T blank = {};
    ForEachField(blank, [&]<typename Field>(std::string_view field, const Field&) {
      members += StrCat(" ", field, ":", Describe<Field>(StrCat(name, ".", field), lines));
    });
  } else {
    return StrCat(Describe<typename T::value_type>(name, lines), "[", T().size(), "]");
  }
  lines += StrCat(name, members, "\n");
  return name;
}

// FNV-1a, which is the same in every build, as std::hash need not be.
uint64_t Hash(std::string_view text) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : text) hash = (hash ^ byte) * 0x100000001b3;
  return hash;
}

}  // namespace

const std::string& Description() {
  static const std::string& description = *[] {
    auto* lines = new std::string;
    Describe<Module>("Module", *lines);
#define ZENTF_DESCRIBE(Name) Describe<Name>(#Name, *lines);
    ZENTF_OPERATIONS(ZENTF_DESCRIBE)
#undef ZENTF_DESCRIBE
    return lines;
  }();
  return description;
}

const std::string& Header() {
  static const std::string& header =
      *new std::string(BytesOf<std::string>(kVersion) + BytesOf(Hash(Description())));
  return header;
}

std::string Encode(const Module& module) { return Header() + BytesOf(module); }

Module Decode(std::string_view bytes) {
  Reader reader{bytes};
  std::string version;
  uint64_t hash = 0;
  Transfer(reader, version);
  Require(version == kVersion, "The graph was optimised by zentf ", version, ", but this is zentf ",
          kVersion, ". Install the same version in every process of the cluster.");
  Transfer(reader, hash);
  Require(bytes.starts_with(Header()), "The graph was optimised by another build of zentf ",
          kVersion, ". Install the same wheel in every process of the cluster.");
  Module module;
  Transfer(reader, module);
  Verify(module);
  return module;
}

std::string Fingerprint(Program program) {
  for (Step& step : program.steps) step.name.clear();
  return BytesOf(std::move(program));
}

}  // namespace zentf::schema
