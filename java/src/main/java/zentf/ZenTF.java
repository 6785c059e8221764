package zentf;

import static org.tensorflow.internal.c_api.global.tensorflow.TF_LoadPluggableDeviceLibrary;

import java.io.File;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.LinkedHashMap;
import java.util.Map;
import org.bytedeco.javacpp.Loader;
import org.tensorflow.TensorFlow;
import org.tensorflow.internal.c_api.TF_Status;

/**
 * Loads the zentf plugin into TensorFlow-Java. Call {@link #load()} before loading a model, and
 * before other threads use TensorFlow.
 */
public final class ZenTF {
  private static volatile CApi plugin;

  private ZenTF() {}

  /**
   * Loads the plugin that this jar carries. Does nothing if one is loaded.
   *
   * @throws UnsupportedOperationException if the jar has no plugin for this platform
   */
  public static synchronized void load() {
    if (plugin == null)
      load(unpack(Loader.getPlatform()));
  }

  /**
   * Loads the plugin from a file. Only checks the file if one is loaded.
   *
   * @throws IllegalArgumentException if the file is not a zentf plugin for this platform
   */
  public static synchronized void load(Path library) {
    Path path = library.toAbsolutePath();
    if (!Files.isRegularFile(path))
      throw new IllegalArgumentException("No such file: " + path);
    CApi opened = CApi.open(path);
    if (plugin != null)
      return;
    TensorFlow.version(); // Loads TensorFlow's own libraries.
    try (TF_Status status = TF_Status.newStatus()) {
      TF_LoadPluggableDeviceLibrary(path.toString(), status);
      status.throwExceptionIfNotOK();
    }
    plugin = opened;
    SharedLibrary.use(opened);
  }

  /**
   * Whether TensorFlow hands its graphs to the plugin. If not, they run as they would without it.
   */
  public static boolean isActive() {
    return inactiveReason().isEmpty();
  }

  /** Why the plugin is not active, or an empty string. */
  public static String inactiveReason() {
    return plugin == null ? "ZenTF.load() has not been called" : plugin.zentf_inactive_reason();
  }

  /** How often each of the plugin's ops has run in this process. Empty before it is loaded. */
  public static Map<String, Long> kernelCalls() {
    Map<String, Long> calls = new LinkedHashMap<>();
    if (plugin == null)
      return calls;
    for (String op; (op = plugin.zentf_op_name(calls.size())) != null;) {
      calls.put(op, plugin.zentf_kernel_calls(op));
    }
    return calls;
  }

  /** Into JavaCPP's cache, beside TensorFlow's own libraries. */
  static Path unpack(String platform) {
    try {
      File library = Loader.cacheResource(ZenTF.class, platform + "/libzentf.so");
      if (library != null)
        return library.toPath();
    } catch (IOException error) {
      throw new UncheckedIOException("Cannot unpack the zentf plugin", error);
    }
    throw new UnsupportedOperationException("This jar has no zentf plugin for " + platform
        + ". The plugin runs on Linux; build the jar there with `make java-package`.");
  }
}
