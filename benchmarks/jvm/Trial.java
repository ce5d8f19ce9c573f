package io.tfscore.benchmarks;

import java.io.File;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.util.Collections;
import java.util.HashMap;
import java.util.Map;
import org.tensorflow.SavedModelBundle;
import org.tensorflow.Session;
import org.tensorflow.Tensor;
import org.tensorflow.ndarray.Shape;
import org.tensorflow.ndarray.buffer.DataBuffers;
import org.tensorflow.proto.DataType;
import org.tensorflow.proto.SignatureDef;
import org.tensorflow.proto.TensorProto;
import org.tensorflow.types.TFloat32;
import org.tensorflow.types.TInt32;

/** `try_batches` of tuning.py, in Java: {@code Trial FOLDER OUTPUT TURNS SECONDS BATCH...}. */
public final class Trial {
  private Trial() {}

  public static void main(String[] arguments) throws IOException {
    SavedModelBundle model = TensorFlowJava.load(arguments[0] + "/model");
    SignatureDef ports = TensorFlowJava.signature(model);
    Map<Integer, Session.Runner> runners = new HashMap<>();
    for (int at = 4; at < arguments.length; at++) {
      File call = new File(arguments[0], "calls/" + arguments[at]);
      Session.Runner runner = model.session().runner();
      runner.fetch(ports.getOutputsOrThrow(arguments[1]).getName());
      for (File input : call.listFiles()) {
        runner.feed(ports.getInputsOrThrow(input.getName()).getName(), read(input));
      }
      runners.put(Integer.parseInt(call.getName()), runner);
    }
    Map<Integer, Double> costs = new HashMap<>();
    for (int turn = 0; turn < Integer.parseInt(arguments[2]); turn++) {
      for (int batch : runners.keySet()) {
        if (turn >= 2 && costs.get(batch) >= 2 * Collections.min(costs.values())) {
          continue;
        }
        double end = seconds() + Double.parseDouble(arguments[3]);
        for (double started = seconds(); started < end; started = seconds()) {
          runners.get(batch).run().close();
          costs.merge(batch, (seconds() - started) / batch, Math::min);
        }
      }
    }
    costs.forEach((batch, cost) -> System.out.println(batch + " " + cost));
  }

  /** The session runs every op on the caller's thread. */
  private static double seconds() {
    return ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime() / 1e9;
  }

  private static Tensor read(File file) throws IOException {
    TensorProto proto = TensorProto.parseFrom(Files.readAllBytes(file.toPath()));
    var sizes = proto.getTensorShape().getDimList().stream().mapToLong(dim -> dim.getSize());
    var shape = Shape.of(sizes.toArray());
    var bytes = DataBuffers.of(proto.getTensorContent().toByteArray(), true, false);
    return proto.getDtype() == DataType.DT_FLOAT
        ? Tensor.of(TFloat32.class, shape, bytes)
        : Tensor.of(TInt32.class, shape, bytes);
  }
}
