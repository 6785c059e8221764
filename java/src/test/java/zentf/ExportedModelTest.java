package zentf;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.sun.jna.Native;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.function.Executable;
import org.junit.jupiter.api.io.TempDir;
import zentf.examples.ScoreExported;
import zentf.examples.WideAndDeep;

class ExportedModelTest {
  private static final Path FOLDER = Path.of(System.getProperty("zentf.model"));
  private static final Path MODEL = FOLDER.resolve("model.zentf");

  private static void assertFails(Class<? extends Exception> kind, String cause, Executable call) {
    String message = assertThrows(kind, call).getMessage();
    assertTrue(message.contains(cause), message);
  }

  private static String placeOf(Class<?> type) throws Exception {
    return Path.of(type.getProtectionDomain().getCodeSource().getLocation().toURI()).toString();
  }

  private static float[] pythonsScores() throws IOException {
    return WideAndDeep.readFloats(FOLDER.resolve("scores.txt"));
  }

  @Test
  void theExampleRunsWithoutTensorFlowsJars(@TempDir Path folder) throws Exception {
    String jars = String.join(
        ":", placeOf(ExportedModel.class), placeOf(Native.class), placeOf(ScoreExported.class));
    String java = Path.of(System.getProperty("java.home"), "bin/java").toString();
    Path scores = folder.resolve("scores.txt");
    Process example =
        new ProcessBuilder(java, "-cp", jars, ScoreExported.class.getName(), FOLDER.toString())
            .redirectOutput(scores.toFile())
            .start();
    String errors = new String(example.getErrorStream().readAllBytes());
    assertEquals(0, example.waitFor(), errors);
    assertArrayEquals(pythonsScores(), WideAndDeep.readFloats(scores), 1e-5f);
  }

  @Test
  void manyThreadsCallAColdModel() throws IOException {
    Map<String, Tensor> requests = ScoreExported.readRequests(FOLDER);
    float[] expected = pythonsScores();
    try (ExportedModel model = ExportedModel.load(MODEL)) {
      assertEquals(List.of("numbers", "ids"), List.copyOf(model.inputs().keySet()));
      assertArrayEquals(new long[] {-1, 26}, model.inputs().get("ids").shape());
      assertEquals(Tensor.Type.FLOAT32, model.outputs().get("output").type());
      IntStream.range(0, 50).parallel().forEach(
          call -> assertArrayEquals(expected, model.run(requests).get("output").floats(), 1e-5f));
    }
  }

  @Test
  void aBadCallIsNamed() throws IOException {
    Class<IllegalArgumentException> bad = IllegalArgumentException.class;
    ExportedModel model = ExportedModel.load(MODEL);
    Tensor numbers = Tensor.of(new float[13], 1, 13);
    int[] large = new int[26];
    Arrays.fill(large, 70000);
    Map<String, Tensor> ids = Map.of("is not in [0, 50000)", Tensor.of(large, 1, 26),
        "'ids' has shape", Tensor.of(new int[25], 1, 25), "type", Tensor.of(new long[26], 1, 26));
    ids.forEach(
        (cause, given)
            -> assertFails(bad, cause, () -> model.run(Map.of("numbers", numbers, "ids", given))));
    assertFails(bad, "[numbers, ids]", () -> model.run(Map.of("numbers", numbers)));
    assertFails(bad, "do not fit", () -> Tensor.of(new float[5], 2, 3));
    Map<String, Tensor> none =
        Map.of("numbers", Tensor.of(new float[0], 0, 13), "ids", Tensor.of(new int[0], 0, 26));
    assertArrayEquals(new long[] {0, 1}, model.run(none).get("output").shape());
    model.close();
    model.close();
    assertFails(IllegalStateException.class, "closed", () -> model.run(none));
  }

  @Test
  void aBadFileIsNamed(@TempDir Path folder) throws IOException {
    Path cut = Files.write(folder.resolve("cut"), Arrays.copyOf(Files.readAllBytes(MODEL), 9999));
    assertFails(IOException.class, cut + ": the file is cut short", () -> ExportedModel.load(cut));
    assertFails(IOException.class, "No such file", () -> ExportedModel.load(folder.resolve("x")));
  }
}
