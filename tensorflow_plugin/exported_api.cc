// Loads and runs exported models: that part of c_api.h, and exported_api.h.
#include "tensorflow_plugin/exported_api.h"

#include <bit>
#include <memory>
#include <new>
#include <string>
#include <vector>

#include "engine/storage/checksum.h"
#include "tensorflow_plugin/array_api.h"
#include "tensorflow_plugin/exported/loaded_model.h"

namespace {

using zentf::Json;
using zentf::Require;
using zentf::exported::Signature;
using zentf::steps::Tensor;

// More is surely a field that was never set.
constexpr int kMostInputAxes = 254;

thread_local std::string last_error;
thread_local std::string last_json;

zentf_status StatusOf(zentf::FunctionRef<void()> work) {
  const auto fail = [](zentf_status status, const char* text) {
    last_error = text;
    return status;
  };
  try {
    work();
    return ZENTF_OK;
  } catch (const zentf::exported::BadFile& error) {
    return fail(ZENTF_BAD_FILE, error.what());
  } catch (const zentf::InvalidArgument& error) {
    return fail(ZENTF_BAD_INPUT, error.what());
  } catch (const zentf::Unimplemented& error) {
    return fail(ZENTF_BAD_INPUT, error.what());
  } catch (const std::bad_alloc&) {
    return fail(ZENTF_OUT_OF_MEMORY, "Out of memory");
  } catch (const std::exception& error) {
    return fail(ZENTF_INTERNAL_ERROR, error.what());
  }
}

const char* TextOf(zentf::FunctionRef<Json()> make) {
  return StatusOf([&] { last_json = make().Text(); }) == ZENTF_OK ? last_json.c_str() : nullptr;
}

std::vector<zentf_tensor> Described(const std::vector<Signature>& signatures) {
  std::vector<zentf_tensor> tensors;
  tensors.reserve(signatures.size());
  for (const Signature& each : signatures) {
    tensors.push_back({each.name.c_str(), static_cast<zentf_dtype>(each.dtype),
                       each.shape ? static_cast<int>(each.shape->size()) : -1,
                       each.shape ? each.shape->data() : nullptr, nullptr});
  }
  return tensors;
}

Json ToJson(const std::vector<Signature>& signatures) {
  Json::List list;
  for (const Signature& each : signatures) {
    const Json shape = each.shape ? Json::List(each.shape->begin(), each.shape->end()) : Json();
    list.push_back(Json::Object(
        {{"name", each.name}, {"dtype", static_cast<int>(each.dtype)}, {"shape", shape}}));
  }
  return list;
}

const zentf_tensor* At(const std::vector<zentf_tensor>& tensors, int index) {
  return index >= 0 && index < std::ssize(tensors) ? &tensors[index] : nullptr;
}

}  // namespace

struct zentf_model {
  explicit zentf_model(const char* path) : loaded(path) {}

  zentf::exported::LoadedModel loaded;
  const std::vector<zentf_tensor> inputs = Described(loaded.function(0).inputs());
  const std::vector<zentf_tensor> outputs = Described(loaded.function(0).outputs());
};

struct zentf_results {
  std::vector<Tensor> owners;
  std::vector<std::string> names = {};  // Copies, so that results may outlive their model.
  std::vector<zentf_tensor> tensors = {};
};

const char* zentf_error() { return last_error.c_str(); }

zentf_status zentf_load(const char* path, zentf_model** model) {
  return StatusOf([&] {
    Require(path != nullptr && model != nullptr, "zentf_load was given a null pointer");
    *model = nullptr;
    *model = new zentf_model(path);
  });
}

void zentf_unload(zentf_model* model) { delete model; }

const zentf_tensor* zentf_model_input(const zentf_model* model, int index) {
  return model != nullptr ? At(model->inputs, index) : nullptr;
}

const zentf_tensor* zentf_model_output(const zentf_model* model, int index) {
  return model != nullptr ? At(model->outputs, index) : nullptr;
}

zentf_status zentf_run(zentf_model* model, const zentf_tensor* inputs, int count,
                       zentf_results** results) {
  return StatusOf([&] {
    Require(model != nullptr && results != nullptr && (inputs != nullptr || count <= 0),
            "zentf_run was given a null pointer");
    *results = nullptr;
    std::vector<Tensor> arguments;
    for (int i = 0; i < count; ++i) {
      const zentf_tensor& input = inputs[i];
      Require(input.rank == 0 || (input.rank > 0 && input.rank <= kMostInputAxes && input.shape),
              "Input ", i, " has no shape, or an impossible rank");
      const zentf_tensor* wanted = At(model->inputs, i);
      if (wanted != nullptr && input.name != nullptr) {
        Require(std::string_view(input.name) == wanted->name, "Input ", i, " of the model is '",
                wanted->name, "', and not '", input.name, "'");
      }
      arguments.emplace_back(static_cast<zentf::DType>(input.dtype),
                             zentf::Dims(input.shape, input.shape + input.rank),
                             const_cast<void*>(input.data));
    }
    auto made = std::make_unique<zentf_results>(zentf_results{model->loaded.Run(0, arguments)});
    for (const zentf_tensor& output : model->outputs) made->names.emplace_back(output.name);
    for (const Tensor& each : made->owners) {
      made->tensors.push_back({made->names[made->tensors.size()].c_str(),
                               static_cast<zentf_dtype>(each.dtype), each.rank(), each.shape.data(),
                               each.data});
    }
    *results = made.release();
  });
}

const zentf_tensor* zentf_result(const zentf_results* results, int index) {
  return results != nullptr ? At(results->tensors, index) : nullptr;
}

void zentf_free_results(zentf_results* results) { delete results; }

const char* zentf_private_contents(const zentf_model* model) {
  return TextOf([&] {
    const zentf::exported::ModelFile& file = model->loaded.file();
    return Json::Object({{"checksum", file.checksum()}, {"functions", file.functions()}});
  });
}

const char* zentf_private_signature(zentf_model* model, int function) {
  return TextOf([&] {
    const zentf::exported::LoadedFunction& loaded = model->loaded.function(function);
    return Json::Object({{"inputs", ToJson(loaded.inputs())},
                         {"outputs", ToJson(loaded.outputs())},
                         {"has_state", loaded.has_state()}});
  });
}

zentf_status zentf_private_run(const int64_t* call, void* const* data, int64_t* results) {
  return StatusOf([&] {
    std::vector<Tensor> tensors = std::bit_cast<zentf_model*>(call[0])->loaded.Run(
        call[1], zentf::ReadArguments(call[2], call + 3, data));
    zentf::WriteResults(tensors, results);
  });
}

const char* zentf_private_refusals(const char* graph, int64_t bytes) {
  return TextOf([&] { return zentf::exported::RefusalsOf({graph, static_cast<size_t>(bytes)}); });
}

zentf_status zentf_private_checksum(const char* path, int64_t bytes, uint64_t* checksum) {
  return StatusOf([&] {
    *checksum = ChecksumOf(zentf::Caller(1).context(), zentf::storage::File::Open(path), bytes);
  });
}
