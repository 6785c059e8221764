// Between TensorFlow's statuses and our exceptions.
#pragma once

#include <new>
#include <stdexcept>

#include "engine/base/error.h"
#include "tensorflow_plugin/tf/api.h"

namespace zentf::tf {

class Status {
 public:
  Status() : status_(TF_NewStatus()) {}
  ~Status() { TF_DeleteStatus(status_); }
  Status(const Status&) = delete;
  Status& operator=(const Status&) = delete;

  TF_Status* get() const { return status_; }
  bool ok() const { return TF_GetCode(status_) == TF_OK; }

  void ThrowIfFailed() const {
    const TF_Code code = TF_GetCode(status_);
    if (code == TF_OK) return;
    if (code == TF_RESOURCE_EXHAUSTED) throw std::bad_alloc();
    if (code == TF_INVALID_ARGUMENT) throw InvalidArgument(TF_Message(status_));
    throw std::runtime_error(TF_Message(status_));
  }

  // Call it in a catch block.
  void SetToCurrentException() const {
    try {
      throw;
    } catch (const OutOfRange& error) {
      TF_SetStatus(status_, TF_OUT_OF_RANGE, error.what());
    } catch (const InvalidArgument& error) {
      TF_SetStatus(status_, TF_INVALID_ARGUMENT, error.what());
    } catch (const Unimplemented& error) {
      TF_SetStatus(status_, TF_UNIMPLEMENTED, error.what());
    } catch (const Cancelled& error) {
      TF_SetStatus(status_, TF_CANCELLED, error.what());
    } catch (const std::bad_alloc&) {
      TF_SetStatus(status_, TF_RESOURCE_EXHAUSTED, "zentf ran out of memory");
    } catch (const std::exception& error) {
      TF_SetStatus(status_, TF_INTERNAL, error.what());
    }
  }

 private:
  TF_Status* status_;
};

}  // namespace zentf::tf
