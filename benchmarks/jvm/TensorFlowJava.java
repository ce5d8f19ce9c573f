package io.tfscore.benchmarks;

import java.util.Arrays;
import java.util.Iterator;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.GenericInternalRow;
import org.apache.spark.sql.catalyst.expressions.UnsafeArrayData;
import org.apache.spark.sql.catalyst.expressions.codegen.UnsafeRowWriter;
import org.apache.spark.sql.catalyst.util.ArrayData;
import org.apache.spark.sql.types.StructType;
import org.tensorflow.Result;
import org.tensorflow.SavedModelBundle;
import org.tensorflow.Session;
import org.tensorflow.Tensor;
import org.tensorflow.ndarray.Shape;
import org.tensorflow.ndarray.buffer.DataBuffers;
import org.tensorflow.proto.ConfigProto;
import org.tensorflow.proto.DataType;
import org.tensorflow.proto.SignatureDef;
import org.tensorflow.proto.TensorInfo;
import org.tensorflow.types.TFloat32;
import org.tensorflow.types.TInt32;

/** TensorFlow Java in mapPartitions: one session a JVM, run on the task's thread, bulk copies. */
public final class TensorFlowJava {
  private static final Map<String, SavedModelBundle> MODELS = new ConcurrentHashMap<>();

  private TensorFlowJava() {}

  /** Turns rows of an id and the inputs, which are float32 or int32, into rows (id, score). */
  public static Dataset<Row> score(
      Dataset<Row> df, String model, String output, boolean isScalar, int batch) {
    String[] columns = df.columns();
    var rows =
        InternalRows.of(df)
            .mapPartitions(part -> new Scores(part, columns, model, output, isScalar, batch));
    var schema = StructType.fromDDL("id long, score " + (isScalar ? "float" : "array<float>"));
    return InternalRows.toFrame(df.sparkSession(), rows, schema);
  }

  static SavedModelBundle load(String path) {
    var threads =
        ConfigProto.newBuilder().setIntraOpParallelismThreads(1).setInterOpParallelismThreads(-1);
    return SavedModelBundle.loader(path).withTags("serve").withConfigProto(threads.build()).load();
  }

  static SignatureDef signature(SavedModelBundle model) {
    return model.metaGraphDef().getSignatureDefOrThrow("serving_default");
  }

  /** The values of one input for the next call. */
  private static final class Input {
    final String name;
    private final int column;
    private final int batch;
    private final long[] sizes;
    private final boolean isFloat;
    private float[] floats;
    private int[] ints;
    private int width = 1;

    Input(TensorInfo info, int column, int batch) {
      this.column = column;
      this.batch = batch;
      name = info.getName();
      sizes = info.getTensorShape().getDimList().stream().mapToLong(d -> d.getSize()).toArray();
      isFloat = info.getDtype() == DataType.DT_FLOAT;
      ints = sizes.length == 1 ? new int[batch] : null;
    }

    void set(int row, InternalRow from) {
      if (sizes.length == 1) {
        ints[row] = from.getInt(column);
        return;
      }
      ArrayData values = from.getArray(column);
      width = values.numElements();
      if (isFloat) {
        floats = floats == null ? new float[batch * width] : floats;
        System.arraycopy(values.toFloatArray(), 0, floats, row * width, width);
      } else {
        ints = ints == null ? new int[batch * width] : ints;
        System.arraycopy(values.toIntArray(), 0, ints, row * width, width);
      }
    }

    Tensor tensor(int rows) {
      long[] shape = sizes.length == 2 ? new long[] {0, width} : sizes.clone();
      shape[0] = rows;
      long count = (long) rows * width;
      return isFloat
          ? TFloat32.tensorOf(Shape.of(shape), DataBuffers.of(floats, true, false).narrow(count))
          : TInt32.tensorOf(Shape.of(shape), DataBuffers.of(ints, true, false).narrow(count));
    }
  }

  private static final class Scores implements Iterator<InternalRow> {
    private final Iterator<InternalRow> rows;
    private final Session session;
    private final Input[] inputs;
    private final String output;
    private final boolean isScalar;
    private final long[] ids;
    private final UnsafeRowWriter row = new UnsafeRowWriter(2);
    private float[] scores;
    private int width;
    private int count;
    private int position;

    Scores(
        Iterator<InternalRow> rows,
        String[] columns,
        String path,
        String outputKey,
        boolean isScalar,
        int batch) {
      this.rows = rows;
      this.isScalar = isScalar;
      SavedModelBundle model = MODELS.computeIfAbsent(path, TensorFlowJava::load);
      session = model.session();
      inputs = new Input[columns.length - 1];
      SignatureDef ports = signature(model);
      Arrays.setAll(inputs, i -> new Input(ports.getInputsOrThrow(columns[i + 1]), i + 1, batch));
      output = ports.getOutputsOrThrow(outputKey).getName();
      ids = new long[batch];
      row.resetRowWriter();
    }

    @Override
    public boolean hasNext() {
      return position < count || rows.hasNext();
    }

    @Override
    public InternalRow next() {
      if (position == count) {
        call();
      }
      int at = position++;
      if (isScalar) {
        row.write(0, ids[at]);
        row.write(1, scores[at]);
        return row.getRow();
      }
      float[] values = Arrays.copyOfRange(scores, at * width, (at + 1) * width);
      return new GenericInternalRow(
          new Object[] {ids[at], UnsafeArrayData.fromPrimitiveArray(values)});
    }

    private void call() {
      for (count = 0; count < ids.length && rows.hasNext(); count++) {
        InternalRow next = rows.next();
        ids[count] = next.getLong(0);
        for (Input input : inputs) {
          input.set(count, next);
        }
      }
      Session.Runner runner = session.runner().fetch(output);
      Tensor[] tensors = new Tensor[inputs.length];
      for (int i = 0; i < inputs.length; i++) {
        tensors[i] = inputs[i].tensor(count);
        runner.feed(inputs[i].name, tensors[i]);
      }
      try (Result y = runner.run()) {
        width = (int) (y.get(0).shape().size() / count);
        scores = scores == null ? new float[ids.length * width] : scores;
        y.get(0).asRawTensor().data().asFloats().read(scores, 0, count * width);
      } finally {
        Arrays.stream(tensors).forEach(Tensor::close);
      }
      position = 0;
    }
  }
}
