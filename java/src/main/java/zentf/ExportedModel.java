package zentf;

import com.sun.jna.Memory;
import com.sun.jna.Pointer;
import com.sun.jna.ptr.PointerByReference;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.locks.ReadWriteLock;
import java.util.concurrent.locks.ReentrantReadWriteLock;
import java.util.function.IntFunction;

/**
 * A model from {@code zentf.export}. It needs none of TensorFlow's jars or libraries. Many threads
 * may run it at once.
 */
public final class ExportedModel implements AutoCloseable {
  /** What the model takes or gives. */
  public static final class Spec {
    private final Tensor.Type type;
    private final long[] shape;

    private Spec(CTensor tensor) {
      type = Tensor.Type.numbered(tensor.dtype);
      shape = tensor.rank < 0 ? null : tensor.sizes();
    }

    public Tensor.Type type() {
      return type;
    }

    /** A size is -1 if each call chooses it. Null if an output's rank is not known. */
    public long[] shape() {
      return shape == null ? null : shape.clone();
    }
  }

  // zentf_status
  private static final int OK = 0, BAD_FILE = 1, BAD_INPUT = 2, OUT_OF_MEMORY = 3;

  private final CApi api;
  private final Map<String, Spec> inputs, outputs;
  private final ReadWriteLock closing = new ReentrantReadWriteLock();
  private Pointer model;

  private ExportedModel(CApi api, Pointer model) {
    this.api = api;
    this.model = model;
    inputs = specs(index -> api.zentf_model_input(model, index));
    outputs = specs(index -> api.zentf_model_output(model, index));
  }

  /** @throws IOException if the file is missing, damaged, cut short or from a newer release */
  public static ExportedModel load(Path path) throws IOException {
    CApi api = SharedLibrary.get();
    PointerByReference model = new PointerByReference();
    check(api, api.zentf_load(path.toString(), model));
    return new ExportedModel(api, model.getValue());
  }

  /** By name, in the model's order. */
  public Map<String, Spec> inputs() {
    return inputs;
  }

  public Map<String, Spec> outputs() {
    return outputs;
  }

  /**
   * Gives the outputs by name, in the model's order.
   *
   * @throws IllegalArgumentException if an input has a wrong name, type, shape or value
   */
  public Map<String, Tensor> run(Map<String, Tensor> given) {
    if (!given.keySet().equals(inputs.keySet()))
      throw new IllegalArgumentException(
          "The model's inputs are " + inputs.keySet() + ", and not " + given.keySet());
    List<Memory> copies = new ArrayList<>();
    PointerByReference results = new PointerByReference();
    closing.readLock().lock();
    try {
      if (model == null)
        throw new IllegalStateException("The model is closed");
      CTensor[] tensors = (CTensor[]) new CTensor().toArray(Math.max(1, given.size()));
      int count = 0;
      for (String name : inputs.keySet()) copies.add(fill(tensors[count++], given.get(name)));
      check(api, api.zentf_run(model, tensors, count, results));
      Map<String, Tensor> answers = new LinkedHashMap<>();
      for (String name : outputs.keySet())
        answers.put(name, copyOf(api.zentf_result(results.getValue(), answers.size())));
      return answers;
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    } finally {
      closing.readLock().unlock();
      api.zentf_free_results(results.getValue());
      copies.forEach(Memory::close);
    }
  }

  /** Waits for the calls that are running, and frees the model. */
  @Override
  public void close() {
    closing.writeLock().lock();
    try {
      api.zentf_unload(model);
      model = null;
    } finally {
      closing.writeLock().unlock();
    }
  }

  private static Map<String, Spec> specs(IntFunction<CTensor> at) {
    Map<String, Spec> specs = new LinkedHashMap<>();
    CTensor tensor;
    for (int index = 0; (tensor = at.apply(index)) != null; ++index)
      specs.put(tensor.name.getString(0, "UTF-8"), new Spec(tensor));
    return Collections.unmodifiableMap(specs);
  }

  /** Gives the memory that holds the sizes and then the elements. */
  private static Memory fill(CTensor target, Tensor source) {
    long[] shape = source.shape();
    long start = (long) Long.BYTES * shape.length;
    Memory memory = new Memory(start + source.elements.length + 1); // It may not be empty.
    memory.write(0, shape, 0, shape.length);
    memory.write(start, source.elements, 0, source.elements.length);
    target.dtype = source.type().number;
    target.rank = shape.length;
    target.shape = memory;
    target.data = memory.share(start);
    return memory;
  }

  private static Tensor copyOf(CTensor result) {
    Tensor.Type type = Tensor.Type.numbered(result.dtype);
    long[] shape = result.sizes();
    int bytes = Math.toIntExact(Arrays.stream(shape).reduce(type.bytes, (a, b) -> a * b));
    return new Tensor(type, bytes == 0 ? new byte[0] : result.data.getByteArray(0, bytes), shape);
  }

  private static void check(CApi api, int status) throws IOException {
    switch (status) {
      case OK:
        return;
      case BAD_FILE:
        throw new IOException(api.zentf_error());
      case BAD_INPUT:
        throw new IllegalArgumentException(api.zentf_error());
      case OUT_OF_MEMORY:
        throw new OutOfMemoryError(api.zentf_error());
      default:
        throw new IllegalStateException(api.zentf_error());
    }
  }
}
