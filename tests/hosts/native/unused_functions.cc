// Gives small_host.cc the rest of the functions that the plugin looks for. They do nothing.
#include "tensorflow_plugin/tf/functions.h"

#define DO_NOTHING(Result, name, parameters) \
  extern "C" __attribute__((weak)) void* name() { return nullptr; }
ZENTF_TF_FUNCTIONS(DO_NOTHING)
