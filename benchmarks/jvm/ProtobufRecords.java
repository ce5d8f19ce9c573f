package io.tfscore.benchmarks;

import com.google.protobuf.UnsafeByteOperations;
import java.io.BufferedInputStream;
import java.io.BufferedOutputStream;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Iterator;
import java.util.List;
import java.util.Objects;
import java.util.stream.Stream;
import java.util.zip.CRC32C;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.spark.TaskContext;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.GenericInternalRow;
import org.apache.spark.sql.catalyst.expressions.UnsafeArrayData;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.FloatType;
import org.apache.spark.sql.types.LongType;
import org.apache.spark.sql.types.StringType;
import org.apache.spark.sql.types.StructField;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.unsafe.types.UTF8String;
import org.tensorflow.proto.BytesList;
import org.tensorflow.proto.Example;
import org.tensorflow.proto.Feature;
import org.tensorflow.proto.Features;
import org.tensorflow.proto.FloatList;
import org.tensorflow.proto.Int64List;

/** TFRecords of tf.Example through protobuf-java in mapPartitions, with both CRCs in hardware. */
public final class ProtobufRecords {
  private static final int BUFFER_BYTES = 1 << 20;

  private ProtobufRecords() {}

  public static Dataset<Row> read(SparkSession spark, List<String> files, String schemaJson) {
    StructType schema = (StructType) DataType.fromJson(schemaJson);
    var paths = new JavaSparkContext(spark.sparkContext()).parallelize(files, files.size());
    return InternalRows.toFrame(spark, paths.flatMap(file -> rows(file, schema.fields())), schema);
  }

  public static void write(Dataset<Row> df, String folder) {
    StructField[] fields = df.schema().fields();
    InternalRows.of(df).foreachPartition(rows -> writePart(rows, fields, folder));
  }

  private static Iterator<InternalRow> rows(String file, StructField[] fields) throws IOException {
    Path path = new Path(file);
    var stream = path.getFileSystem(new Configuration()).open(path);
    var in = new DataInputStream(new BufferedInputStream(stream, BUFFER_BYTES));
    return Stream.generate(() -> readRow(in, fields)).takeWhile(Objects::nonNull).iterator();
  }

  private static InternalRow readRow(DataInputStream in, StructField[] fields) {
    try {
      byte[] length = new byte[8];
      if (in.readNBytes(length, 0, 8) == 0) {
        in.close();
        return null;
      }
      verify(length, in);
      byte[] record = new byte[(int) ByteBuffer.wrap(length).order(ByteOrder.LITTLE_ENDIAN).getLong()];
      in.readFully(record);
      verify(record, in);
      var features = Example.parseFrom(record).getFeatures().getFeatureMap();
      Object[] values = new Object[fields.length];
      for (int i = 0; i < fields.length; i++) {
        values[i] = value(features.get(fields[i].name()), fields[i].dataType());
      }
      return new GenericInternalRow(values);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private static Object value(Feature feature, DataType type) {
    if (type instanceof LongType) {
      return feature.getInt64List().getValue(0);
    } else if (type instanceof FloatType) {
      return feature.getFloatList().getValue(0);
    } else if (type instanceof StringType) {
      return UTF8String.fromBytes(feature.getBytesList().getValue(0).toByteArray());
    }
    float[] floats = new float[feature.getFloatList().getValueCount()];
    for (int i = 0; i < floats.length; i++) {
      floats[i] = feature.getFloatList().getValue(i);
    }
    return UnsafeArrayData.fromPrimitiveArray(floats);
  }

  private static void writePart(Iterator<InternalRow> rows, StructField[] fields, String folder)
      throws IOException {
    Path path = new Path(folder, String.format("part-%05d", TaskContext.getPartitionId()));
    var stream = path.getFileSystem(new Configuration()).create(path);
    try (var out = new DataOutputStream(new BufferedOutputStream(stream, BUFFER_BYTES))) {
      ByteBuffer length = ByteBuffer.allocate(8).order(ByteOrder.LITTLE_ENDIAN);
      while (rows.hasNext()) {
        InternalRow row = rows.next();
        Features.Builder features = Features.newBuilder();
        for (int i = 0; i < fields.length; i++) {
          features.putFeature(fields[i].name(), feature(row, i, fields[i].dataType()).build());
        }
        byte[] record = Example.newBuilder().setFeatures(features).build().toByteArray();
        for (byte[] part : new byte[][] {length.putLong(0, record.length).array(), record}) {
          out.write(part);
          out.writeInt(checksum(part));
        }
      }
    }
  }

  private static Feature.Builder feature(InternalRow row, int column, DataType type) {
    Feature.Builder feature = Feature.newBuilder();
    if (type instanceof LongType) {
      return feature.setInt64List(Int64List.newBuilder().addValue(row.getLong(column)));
    } else if (type instanceof FloatType) {
      return feature.setFloatList(FloatList.newBuilder().addValue(row.getFloat(column)));
    } else if (type instanceof StringType) {
      var bytes = UnsafeByteOperations.unsafeWrap(row.getUTF8String(column).getBytes());
      return feature.setBytesList(BytesList.newBuilder().addValue(bytes));
    }
    FloatList.Builder floats = FloatList.newBuilder();
    for (float value : row.getArray(column).toFloatArray()) {
      floats.addValue(value);
    }
    return feature.setFloatList(floats);
  }

  private static void verify(byte[] bytes, DataInputStream in) throws IOException {
    if (in.readInt() != checksum(bytes)) {
      throw new IOException("A record's checksum is wrong.");
    }
  }

  /** The masked CRC, in the byte order of Java's data streams. */
  private static int checksum(byte[] bytes) {
    CRC32C crc = new CRC32C();
    crc.update(bytes);
    return Integer.reverseBytes(Integer.rotateRight((int) crc.getValue(), 15) + 0xa282ead8);
  }
}
