#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <iterator>
#include <type_traits>

namespace zentf {

// A vector of plain values that stays off the heap up to kInline elements. Small layers run in
// less time than a few calls to malloc.
template <typename T, size_t kInline = 8>
class SmallVector {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  using value_type = T;

  SmallVector() {}  // NOLINT(modernize-use-equals-default): that would clear the storage.
  explicit SmallVector(size_t count, T value = T()) { resize(count, value); }
  SmallVector(std::initializer_list<T> values) { append(values.begin(), values.end()); }
  template <std::forward_iterator Iterator>
  SmallVector(Iterator first, Iterator last) {
    append(first, last);
  }
  SmallVector(const SmallVector& other) { append(other.begin(), other.end()); }
  SmallVector& operator=(const SmallVector& other) {
    if (this != &other) {
      size_ = 0;
      append(other.begin(), other.end());
    }
    return *this;
  }
  ~SmallVector() { FreeHeap(); }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return data_; }
  const T* data() const { return data_; }
  T* begin() { return data_; }
  const T* begin() const { return data_; }
  T* end() { return data_ + size_; }
  const T* end() const { return data_ + size_; }
  T& operator[](size_t index) { return data_[index]; }
  const T& operator[](size_t index) const { return data_[index]; }
  T& back() { return data_[size_ - 1]; }
  const T& back() const { return data_[size_ - 1]; }

  void push_back(T value) {
    if (size_ == capacity_) Grow(2 * capacity_);
    data_[size_++] = value;
  }
  void pop_back() { --size_; }
  void resize(size_t count, T value = T()) {
    while (size_ < count) push_back(value);
    size_ = count;
  }
  template <typename Iterator>
  void append(Iterator first, Iterator last) {
    for (; first != last; ++first) push_back(*first);
  }
  void insert(size_t index, T value) {
    push_back(value);
    std::rotate(begin() + index, end() - 1, end());
  }
  void erase(size_t index) {
    std::rotate(begin() + index, begin() + index + 1, end());
    pop_back();
  }

  bool operator==(const SmallVector& other) const {
    if (size_ != other.size_) return false;
    for (size_t i = 0; i < size_; ++i) {
      if (data_[i] != other.data_[i]) return false;
    }
    return true;
  }

 private:
  [[gnu::noinline]] void Grow(size_t capacity) {
    T* larger = new T[capacity];
    std::copy(begin(), end(), larger);
    FreeHeap();
    data_ = larger;
    capacity_ = capacity;
  }
  void FreeHeap() {
    if (capacity_ > kInline) delete[] data_;
  }

  T* data_ = inline_;
  size_t size_ = 0;
  size_t capacity_ = kInline;
  union {  // Uninitialised, whatever T's defaults are.
    T inline_[kInline];
  };
};

}  // namespace zentf
