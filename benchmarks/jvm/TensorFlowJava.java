package io.tfscore.benchmarks;

import java.util.Iterator;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.codegen.UnsafeRowWriter;
import org.apache.spark.sql.catalyst.util.ArrayData;
import org.apache.spark.sql.types.BinaryType;
import org.apache.spark.sql.types.StructType;
import org.tensorflow.Result;
import org.tensorflow.SavedModelBundle;
import org.tensorflow.Tensor;
import org.tensorflow.ndarray.NdArrays;
import org.tensorflow.ndarray.Shape;
import org.tensorflow.ndarray.buffer.DataBuffers;
import org.tensorflow.proto.ConfigProto;
import org.tensorflow.proto.SignatureDef;
import org.tensorflow.types.TFloat32;
import org.tensorflow.types.TString;

/** TensorFlow Java in mapPartitions: one session a JVM, run on the task's thread, bulk copies. */
public final class TensorFlowJava {
  private static final Map<String, SavedModelBundle> MODELS = new ConcurrentHashMap<>();

  private TensorFlowJava() {}

  /** Turns rows (id, x) into rows (id, score); x is an array of floats, or binary. */
  public static Dataset<Row> score(Dataset<Row> df, String model, int batch) {
    boolean isBinary = df.schema().fields()[1].dataType() instanceof BinaryType;
    var rows = InternalRows.of(df).mapPartitions(part -> new Scores(part, model, batch, isBinary));
    return InternalRows.toFrame(df.sparkSession(), rows, StructType.fromDDL("id long, score float"));
  }

  private static SavedModelBundle load(String path) {
    var threads =
        ConfigProto.newBuilder().setIntraOpParallelismThreads(1).setInterOpParallelismThreads(-1);
    return SavedModelBundle.loader(path).withTags("serve").withConfigProto(threads.build()).load();
  }

  private static final class Scores implements Iterator<InternalRow> {
    private final Iterator<InternalRow> rows;
    private final SavedModelBundle model;
    private final String input;
    private final String output;
    private final long[] ids;
    private final float[] scores;
    private final byte[][] strings;
    private final UnsafeRowWriter row = new UnsafeRowWriter(2);
    private float[] floats;
    private int count;
    private int position;

    Scores(Iterator<InternalRow> rows, String path, int batch, boolean isBinary) {
      this.rows = rows;
      model = MODELS.computeIfAbsent(path, TensorFlowJava::load);
      SignatureDef signature = model.metaGraphDef().getSignatureDefOrThrow("serving_default");
      input = signature.getInputsOrThrow("x").getName();
      output = signature.getOutputsOrThrow("y").getName();
      ids = new long[batch];
      scores = new float[batch];
      strings = isBinary ? new byte[batch][] : null;
      row.resetRowWriter();
    }

    @Override
    public boolean hasNext() {
      return position < count || rows.hasNext();
    }

    @Override
    public InternalRow next() {
      if (position == count) {
        try (Tensor x = fill();
            Result y = model.session().runner().feed(input, x).fetch(output).run()) {
          y.get(0).asRawTensor().data().asFloats().read(scores, 0, count);
        }
        position = 0;
      }
      row.write(0, ids[position]);
      row.write(1, scores[position++]);
      return row.getRow();
    }

    private Tensor fill() {
      int width = 0;
      for (count = 0; count < ids.length && rows.hasNext(); count++) {
        InternalRow next = rows.next();
        ids[count] = next.getLong(0);
        if (strings != null) {
          strings[count] = next.getBinary(1);
          continue;
        }
        ArrayData values = next.getArray(1);
        width = values.numElements();
        if (floats == null) {
          floats = new float[ids.length * width];
        }
        System.arraycopy(values.toFloatArray(), 0, floats, count * width, width);
      }
      if (strings != null) {
        return TString.tensorOfBytes(NdArrays.vectorOfObjects(java.util.Arrays.copyOf(strings, count)));
      }
      var data = DataBuffers.of(floats, true, false).narrow((long) count * width);
      return TFloat32.tensorOf(Shape.of(count, width), data);
    }
  }
}
