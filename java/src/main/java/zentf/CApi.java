package zentf;

import com.sun.jna.Library;
import com.sun.jna.Native;
import java.nio.file.Path;
import java.util.Map;

/** The part of tensorflow_plugin/c_api.h that Java uses. */
interface CApi extends Library {
  int RTLD_NOW = 2;

  String zentf_version();

  String zentf_inactive_reason();

  String zentf_op_name(int index);

  long zentf_kernel_calls(String op);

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
