package zentf.examples;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import zentf.ExportedModel;
import zentf.Tensor;

/**
 * Scores requests with an exported model. Only the jars of zentf and JNA are needed. The argument
 * is the folder that examples/wide_and_deep.py wrote.
 */
public final class ScoreExported {
  private static final int NUMBERS = 13, FIELDS = 26;

  private ScoreExported() {}

  public static Map<String, Tensor> readRequests(Path folder) throws IOException {
    String[] numberWords = Files.readString(folder.resolve("numbers.txt")).strip().split("\\s+");
    String[] idWords = Files.readString(folder.resolve("ids.txt")).strip().split("\\s+");
    float[] numbers = new float[numberWords.length];
    int[] ids = new int[idWords.length];
    for (int i = 0; i < numbers.length; ++i) numbers[i] = Float.parseFloat(numberWords[i]);
    for (int i = 0; i < ids.length; ++i) ids[i] = Integer.parseInt(idWords[i]);
    int batch = ids.length / FIELDS;
    return Map.of(
        "numbers", Tensor.of(numbers, batch, NUMBERS), "ids", Tensor.of(ids, batch, FIELDS));
  }

  public static void main(String[] args) throws IOException {
    Path folder = Path.of(args[0]);
    try (ExportedModel model = ExportedModel.load(folder.resolve("model.zentf"))) {
      for (float score : model.run(readRequests(folder)).get("output").floats())
        System.out.println(score);
    }
  }
}
