package zentf;

import com.sun.jna.Pointer;
import com.sun.jna.Structure;

/** The C API's zentf_tensor. It is public only so that JNA can reach its fields. */
@Structure.FieldOrder({"name", "dtype", "rank", "shape", "data"})
public final class CTensor extends Structure {
  public Pointer name;
  public int dtype;
  public int rank;
  public Pointer shape;
  public Pointer data;

  long[] sizes() {
    return rank == 0 ? new long[0] : shape.getLongArray(0, rank);
  }
}
