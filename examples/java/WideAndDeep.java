package zentf.examples;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Collections;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.tensorflow.Result;
import org.tensorflow.SavedModelBundle;
import org.tensorflow.Tensor;
import org.tensorflow.ndarray.Shape;
import org.tensorflow.ndarray.buffer.DataBuffers;
import org.tensorflow.types.TFloat32;
import org.tensorflow.types.TInt32;
import zentf.ZenTF;

/**
 * Serves the model of examples/wide_and_deep.py.
 *
 * <p>With the argument FOLDER it prints the scores, and how often our kernels ran. With FOLDER
 * CALLERS SECONDS it prints the calls per second of that many threads together.
 */
public final class WideAndDeep implements AutoCloseable {
  private static final int NUMBERS = 13;
  private static final int FIELDS = 26;

  private final SavedModelBundle model;
  private final Map<String, Tensor> requests;

  public WideAndDeep(Path folder) throws IOException {
    ZenTF.load(); // All that a host does for the plugin.
    float[] numbers = readFloats(folder.resolve("numbers.txt"));
    int[] ids =
        Arrays.stream(words(folder.resolve("ids.txt"))).mapToInt(Integer::parseInt).toArray();
    model = SavedModelBundle.load(folder.resolve("saved_model").toString(), "serve");
    requests = Map.of("numbers",
        TFloat32.tensorOf(Shape.of(numbers.length / NUMBERS, NUMBERS), DataBuffers.of(numbers)),
        "ids", TInt32.tensorOf(Shape.of(ids.length / FIELDS, FIELDS), DataBuffers.of(ids)));
  }

  /** Any number of threads may call it at once. */
  public float[] score() {
    try (Result result = model.function("serving_default").call(requests)) {
      TFloat32 scores = (TFloat32) result.get("scores").orElseThrow();
      float[] values = new float[(int) scores.size()];
      scores.asRawTensor().data().asFloats().read(values);
      return values;
    }
  }

  @Override
  public void close() {
    requests.values().forEach(Tensor::close);
    model.close();
  }

  public static float[] readFloats(Path file) throws IOException {
    String[] words = words(file);
    float[] values = new float[words.length];
    for (int i = 0; i < words.length; ++i) values[i] = Float.parseFloat(words[i]);
    return values;
  }

  private static String[] words(Path file) throws IOException {
    return Files.readString(file).strip().split("\\s+");
  }

  private double callsPerSecond(int callers, double seconds) throws Exception {
    long start = System.nanoTime();
    Callable<Long> caller = () -> {
      long calls = 0;
      for (; System.nanoTime() - start < seconds * 1e9; ++calls) score();
      return calls;
    };
    ExecutorService threads = Executors.newFixedThreadPool(callers);
    try {
      long total = 0;
      for (Future<Long> calls : threads.invokeAll(Collections.nCopies(callers, caller))) {
        total += calls.get();
      }
      return total * 1e9 / (System.nanoTime() - start);
    } finally {
      threads.shutdown();
    }
  }

  public static void main(String[] arguments) throws Exception {
    if (arguments.length != 1 && arguments.length != 3) {
      System.err.println("usage: WideAndDeep FOLDER [CALLERS SECONDS]");
      System.exit(2);
    }
    try (WideAndDeep server = new WideAndDeep(Path.of(arguments[0]))) {
      float[] scores = server.score();
      if (arguments.length == 3) {
        int callers = Integer.parseInt(arguments[1]);
        double seconds = Double.parseDouble(arguments[2]);
        server.callsPerSecond(callers, seconds / 3); // To warm up.
        System.out.println(server.callsPerSecond(callers, seconds));
        return;
      }
      for (float score : scores) System.out.println(score);
      System.out.println(
          "# zentf ran " + ZenTF.kernelCalls().get("_ZentfMatMul") + " matrix products");
    }
  }
}
