// Another plugin that claims the CPU's graphs, as AMD's does, and leaves them as they are.
#include "tensorflow/c/experimental/grappler/grappler.h"

static void Optimize(void* pass, const TF_Buffer* graph, const TF_GrapplerItem* item,
                     TF_Buffer* result, TF_Status* status) {
  TF_SetStatus(status, TF_ABORTED, "Nothing to do.");
}

void TF_InitGraph(TP_OptimizerRegistrationParams* params, TF_Status* status) {
  params->struct_size = TP_OPTIMIZER_REGISTRATION_PARAMS_STRUCT_SIZE;
  params->device_type = "CPU";
  params->optimizer_configs->struct_size = TP_OPTIMIZER_CONFIGS_STRUCT_SIZE;
  params->optimizer->struct_size = TP_OPTIMIZER_STRUCT_SIZE;
  params->optimizer->optimize_func = Optimize;
}
