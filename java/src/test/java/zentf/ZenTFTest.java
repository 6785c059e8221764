package zentf;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Collections;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.bytedeco.javacpp.Loader;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import zentf.examples.WideAndDeep;

class ZenTFTest {
  private static final Path MODEL = Path.of(System.getProperty("zentf.model"));
  private static final int DENSE_LAYERS = 4;

  private static void assertPythonsScores(float[] scores) throws IOException {
    assertArrayEquals(WideAndDeep.readFloats(MODEL.resolve("scores.txt")), scores, 1e-5f);
  }

  private static long products() {
    return ZenTF.kernelCalls().get("_ZentfMatMul");
  }

  private static void assertRejected(Path path, String cause) {
    String message =
        assertThrows(IllegalArgumentException.class, () -> ZenTF.load(path)).getMessage();
    assertTrue(message.contains(path.toString()) && message.contains(cause), message);
  }

  @Test
  void ourKernelsGivePythonsScores() throws IOException {
    try (WideAndDeep server = new WideAndDeep(MODEL)) {
      long before = products();
      assertPythonsScores(server.score());
      assertTrue(products() - before >= DENSE_LAYERS);
    }
  }

  @Test
  void eightThreadsCallAColdModelAtOnce() throws Exception {
    ExecutorService threads = Executors.newFixedThreadPool(8);
    try (WideAndDeep server = new WideAndDeep(MODEL)) {
      long before = products();
      Callable<float[]> call = server::score;
      for (Future<float[]> scores : threads.invokeAll(Collections.nCopies(200, call))) {
        assertPythonsScores(scores.get());
      }
      assertTrue(products() - before >= 200 * DENSE_LAYERS);
    } finally {
      threads.shutdown();
    }
  }

  @Test
  void loadingIsSafeToRepeat(@TempDir Path folder) throws IOException {
    ZenTF.load();
    ZenTF.load();
    ZenTF.load(Files.copy(ZenTF.unpack(Loader.getPlatform()), folder.resolve("a copy.so")));
    assertEquals("", ZenTF.inactiveReason());
    assertTrue(ZenTF.isActive());
  }

  @Test
  void theJarCarriesThePluginOfItsOwnVersion() {
    Path library = ZenTF.unpack(Loader.getPlatform());
    assertTrue(library.toString().contains(".jar"), library.toString());
    assertEquals(System.getProperty("zentf.version"), CApi.open(library).zentf_version());
  }

  @Test
  void aWrongPathIsNamed(@TempDir Path folder) throws IOException {
    assertRejected(folder.resolve("missing.so"), "No such file");
    assertRejected(folder, "No such file");
    assertRejected(Files.writeString(folder.resolve("text.so"), "text"), "not a zentf plugin");
    assertRejected(Path.of(System.getProperty("java.home"), "lib/libzip.so"), "not a zentf plugin");
  }

  @Test
  void aWrongPlatformIsNamed() {
    Exception error =
        assertThrows(UnsupportedOperationException.class, () -> ZenTF.unpack("macosx-arm64"));
    assertTrue(error.getMessage().contains("macosx-arm64"), error.getMessage());
  }
}
