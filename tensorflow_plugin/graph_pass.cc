#include "tensorflow_plugin/graph_pass.h"

#include <unistd.h>

#include <atomic>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "engine/api/recording.h"
#include "engine/base/log.h"
#include "engine/base/settings.h"
#include "engine/base/text.h"
#include "engine/ir/verify.h"
#include "tensorflow_plugin/pass/optimize.h"
#include "tensorflow_plugin/tf/api.h"
#include "tensorflow_plugin/tf/buffer.h"
#include "tensorflow_plugin/tf/grappler.h"

namespace zentf {
namespace {

// TensorFlow parses our answer with an int for its length.
constexpr size_t kMaxGraphBytes = INT_MAX;

void WriteFile(const std::string& path, std::string_view bytes) {
  std::FILE* file = std::fopen(path.c_str(), "wb");
  bool written =
      file != nullptr && std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size();
  if (file != nullptr && std::fclose(file) != 0) written = false;
  if (!written) Log(LogLevel::kWarning, StrCat("cannot write ", path, " for ZENDNN_DUMP_GRAPH"));
}

void Dump(std::string_view before, std::string_view after) {
  static std::atomic<int> dumps = 0;
  const std::string stem = StrCat("zentf_graph_", getpid(), "_", dumps++);
  WriteFile(stem + "_before.pb", before);
  WriteFile(stem + "_after.pb", after);
}

void Answer(std::string_view graph, tf::TF_Buffer& buffer) {
  buffer.data = std::memcpy(new char[graph.size()], graph.data(), graph.size());
  buffer.length = graph.size();
  buffer.data_deallocator = [](void* data, size_t) { delete[] static_cast<char*>(data); };
}

// Lives through all of Grappler's rounds on one graph.
class GraphPass {
 public:
  ~GraphPass() {
    if (report_) RecordGraph(*report_);
  }

  // False leaves the graph as it is.
  bool Run(const tf::TF_Buffer& input, const tf::TF_GrapplerItem* item, tf::TF_Buffer& output) {
    if (finished_ || input.length == 0 || input.length > kMaxGraphBytes) return false;
    try {
      finished_ = Rewrite({static_cast<const char*>(input.data), input.length}, item, output);
      return finished_;
    } catch (const ir::Unsound& fault) {
      // Only under ZENTF_VERIFY. TensorFlow would go on, and a test would pass without us.
      Log(LogLevel::kWarning, StrCat("ZENTF_VERIFY: ", fault.what()));
      std::abort();
    } catch (const std::exception& error) {
      Log(LogLevel::kWarning, StrCat("leaving a graph to TensorFlow: ", error.what()));
      finished_ = true;
      return false;
    }
  }

 private:
  bool Rewrite(std::string_view graph, const tf::TF_GrapplerItem* handle, tf::TF_Buffer& output) {
    tf::GrapplerItem item(handle);
    const lowering::Request request = {
        .graph = graph,
        .preserved = item.PreservedNodes(),
        .fetched = item.FetchedNodes(),
        .output_properties = [&](const std::string& node) { return item.OutputProperties(node); },
        .kept = tf::IsConverting(),
        .variables_are_accessible = tf::VariableAccess::IsSupported(),
    };
    pass::Result result = pass::Optimize(request);
    if (result.graph && result.graph->size() > kMaxGraphBytes) return false;
    report_ = std::move(result.report);
    if (!result.graph) return false;
    Log(LogLevel::kInfo, result.summary);
    if (GetSettings().dump_graphs) Dump(graph, *result.graph);
    Answer(*result.graph, output);
    return true;
  }

  bool finished_ = false;  // A further round would find nothing new.
  std::optional<Json> report_;
};

}  // namespace

void DescribeGraphPass(const char* device_type, tf::TP_OptimizerRegistrationParams& params) {
  params.struct_size = sizeof(params);
  params.device_type = device_type;
  params.optimizer_configs->struct_size = sizeof(tf::TP_OptimizerConfigs);
  tf::TP_Optimizer& optimizer = *params.optimizer;
  optimizer.struct_size = sizeof(optimizer);
  optimizer.create_func = []() -> void* { return new GraphPass; };
  optimizer.destroy_func = [](void* pass) { delete static_cast<GraphPass*>(pass); };
  optimizer.optimize_func = [](void* pass, const tf::TF_Buffer* input,
                               const tf::TF_GrapplerItem* item, tf::TF_Buffer* output,
                               tf::TF_Status* status) {
    if (!static_cast<GraphPass*>(pass)->Run(*input, item, *output)) {
      tf::TF_SetStatus(status, tf::TF_ABORTED, "Nothing to do.");
    }
  };
}

}  // namespace zentf
