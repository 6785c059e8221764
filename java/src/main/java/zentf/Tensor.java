package zentf;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;

/** An input or an output of an {@link ExportedModel}: dense, row-major and immutable. */
public final class Tensor {
  /** The types of elements, with their numbers in the C API and their sizes. */
  public enum Type {
    FLOAT32(1, 4),
    INT32(3, 4),
    UINT8(4, 1),
    INT8(6, 1),
    INT64(9, 8),
    BOOL(10, 1),
    FLOAT16(19, 2);

    final int number;
    final int bytes;

    Type(int number, int bytes) {
      this.number = number;
      this.bytes = bytes;
    }

    static Type numbered(int number) {
      return Arrays.stream(values()).filter(each -> each.number == number).findAny().orElseThrow();
    }
  }

  final byte[] elements;
  private final Type type;
  private final long[] shape;

  /** It keeps both arrays. */
  Tensor(Type type, byte[] elements, long[] shape) {
    if (Arrays.stream(shape).anyMatch(size -> size < 0)
        || Arrays.stream(shape).asDoubleStream().reduce(type.bytes, (a, b) -> a * b)
            != elements.length) {
      throw new IllegalArgumentException(elements.length / type.bytes
          + " elements do not fit the shape " + Arrays.toString(shape));
    }
    this.type = type;
    this.elements = elements;
    this.shape = shape;
  }

  /** From the bytes of its elements, in this machine's order. */
  public static Tensor of(Type type, byte[] bytes, long... shape) {
    return new Tensor(type, bytes.clone(), shape.clone());
  }

  public static Tensor of(float[] values, long... shape) {
    ByteBuffer bytes = allocate(Type.FLOAT32, values.length);
    bytes.asFloatBuffer().put(values);
    return new Tensor(Type.FLOAT32, bytes.array(), shape.clone());
  }

  public static Tensor of(int[] values, long... shape) {
    ByteBuffer bytes = allocate(Type.INT32, values.length);
    bytes.asIntBuffer().put(values);
    return new Tensor(Type.INT32, bytes.array(), shape.clone());
  }

  public static Tensor of(long[] values, long... shape) {
    ByteBuffer bytes = allocate(Type.INT64, values.length);
    bytes.asLongBuffer().put(values);
    return new Tensor(Type.INT64, bytes.array(), shape.clone());
  }

  public Type type() {
    return type;
  }

  public long[] shape() {
    return shape.clone();
  }

  /** A read-only view of the elements, of any type. */
  public ByteBuffer bytes() {
    return ByteBuffer.wrap(elements).asReadOnlyBuffer().order(ByteOrder.nativeOrder());
  }

  public float[] floats() {
    float[] values = new float[count(Type.FLOAT32)];
    bytes().asFloatBuffer().get(values);
    return values;
  }

  public int[] ints() {
    int[] values = new int[count(Type.INT32)];
    bytes().asIntBuffer().get(values);
    return values;
  }

  public long[] longs() {
    long[] values = new long[count(Type.INT64)];
    bytes().asLongBuffer().get(values);
    return values;
  }

  private int count(Type wanted) {
    if (type != wanted)
      throw new IllegalStateException("The tensor is of type " + type + ", and not " + wanted);
    return elements.length / type.bytes;
  }

  private static ByteBuffer allocate(Type type, int count) {
    return ByteBuffer.allocate(Math.multiplyExact(count, type.bytes))
        .order(ByteOrder.nativeOrder());
  }
}
