package zentf;

import com.sun.jna.Native;
import com.sun.jna.Platform;
import java.io.File;
import java.io.IOException;

/** The libzentf.so on which exported models run. It uses no class of TensorFlow's or JavaCPP's. */
final class SharedLibrary {
  private static CApi api;

  private SharedLibrary() {}

  /** Models that are loaded from now on share the plugin's worker threads. */
  static synchronized void use(CApi plugin) {
    api = plugin;
  }

  static synchronized CApi get() {
    if (api == null) {
      String system = Platform.isLinux() ? "linux" : System.getProperty("os.name");
      String platform = system + (Platform.isARM() ? "-arm64" : "-x86_64");
      try {
        File library = Native.extractFromResourcePath(
            "/zentf/" + platform + "/libzentf.so", SharedLibrary.class.getClassLoader());
        api = CApi.open(library.toPath());
      } catch (IOException error) {
        throw new UnsupportedOperationException(
            "Cannot unpack a zentf library for " + platform + " from this jar", error);
      }
    }
    return api;
  }
}
