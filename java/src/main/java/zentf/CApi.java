package zentf;

import com.sun.jna.Library;
import com.sun.jna.Native;
import com.sun.jna.Pointer;
import com.sun.jna.ptr.PointerByReference;
import java.nio.file.Path;
import java.util.Map;

/** The part of tensorflow_plugin/c_api.h that Java uses. */
interface CApi extends Library {
  int RTLD_NOW = 2;

  String zentf_version();

  String zentf_inactive_reason();

  String zentf_op_name(int index);

  long zentf_kernel_calls(String op);

  String zentf_error();

  int zentf_load(String path, PointerByReference model);

  void zentf_unload(Pointer model);

  CTensor zentf_model_input(Pointer model, int index);

  CTensor zentf_model_output(Pointer model, int index);

  int zentf_run(Pointer model, CTensor[] inputs, int count, PointerByReference results);

  CTensor zentf_result(Pointer results, int index);

  void zentf_free_results(Pointer results);

  static CApi open(Path path) {
    try {
      // JNA would otherwise put the library in the global scope.
      CApi api = Native.load(path.toString(), CApi.class, Map.of(OPTION_OPEN_FLAGS, RTLD_NOW));
      api.zentf_version();
      return api;
    } catch (UnsatisfiedLinkError error) {
      throw new IllegalArgumentException(path + " is not a zentf plugin for this platform", error);
    }
  }
}
