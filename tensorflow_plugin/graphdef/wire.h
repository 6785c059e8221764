// The protocol buffer wire format, as much of it as TensorFlow's messages use.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "engine/base/error.h"

namespace zentf::wire {

enum class Type : uint8_t { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };

// Views into the message that was read.
struct Field {
  uint32_t number = 0;
  Type type = Type::kVarint;
  uint64_t integer = 0;    // Of every type but kBytes.
  std::string_view bytes;  // Of kBytes: a string, a message or packed numbers.
  std::string_view whole;  // Tag included, to pass the field through.
};

// Throws InvalidArgument where the message is malformed.
class Reader {
 public:
  explicit Reader(std::string_view message) : rest_(message) {}

  bool done() const { return rest_.empty(); }

  // False at the end of the message.
  bool Next(Field& field) {
    if (done()) return false;
    const char* start = rest_.data();
    const uint64_t tag = Varint();
    field = {};
    field.number = static_cast<uint32_t>(tag >> 3);
    field.type = static_cast<Type>(tag & 7);
    if (field.type == Type::kBytes) {
      field.bytes = Take(Varint());
    } else {
      field.integer = Number(field.type);
    }
    field.whole = {start, static_cast<size_t>(rest_.data() - start)};
    return true;
  }

  // One number without a tag, as in a packed field.
  uint64_t Number(Type type) {
    if (type == Type::kVarint) return Varint();
    Require(type == Type::kFixed32 || type == Type::kFixed64, "Unknown protobuf wire type");
    const std::string_view bytes = Take(type == Type::kFixed32 ? 4 : 8);
    uint64_t value = 0;
    std::memcpy(&value, bytes.data(), bytes.size());
    return value;
  }

 private:
  uint64_t Varint() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const auto byte = static_cast<uint8_t>(Take(1)[0]);
      value |= uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) return value;
    }
    Reject("A protobuf varint is too long");
  }

  std::string_view Take(uint64_t size) {
    Require(size <= rest_.size(), "A protobuf message is cut short");
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  std::string_view rest_;
};

// Visits the numbers in one occurrence of a repeated field, packed or not.
template <typename Visit>
void ForEachNumber(const Field& field, Type type, const Visit& visit) {
  if (field.type != Type::kBytes) return visit(field.integer);
  for (Reader packed(field.bytes); !packed.done();) visit(packed.Number(type));
}

// Builds a message field by field. A nested message is written with Bytes(number, inner.str()).
class Writer {
 public:
  Writer& Integer(uint32_t number, uint64_t value) {
    Tag(number, Type::kVarint);
    Varint(value);
    return *this;
  }
  Writer& Bytes(uint32_t number, std::string_view bytes) {
    Tag(number, Type::kBytes);
    Varint(bytes.size());
    return Raw(bytes);
  }
  // Fields that are already encoded.
  Writer& Raw(std::string_view fields) {
    message_ += fields;
    return *this;
  }

  const std::string& str() const { return message_; }
  std::string Release() { return std::move(message_); }

 private:
  void Tag(uint32_t number, Type type) { Varint(number << 3 | static_cast<uint32_t>(type)); }
  void Varint(uint64_t value) {
    for (; value >= 0x80; value >>= 7) message_ += static_cast<char>(value | 0x80);
    message_ += static_cast<char>(value);
  }

  std::string message_;
};

}  // namespace zentf::wire
