package io.tfscore;

import io.tfscore.ml.TfScoreModel;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;

/** Each call as a Java program makes it. */
public final class JavaCaller {
  private final Options options = new Options().feed("x", "features").fetch("score", "y");
  private final String path;
  private final Dataset<Row> df;
  private final Model model;

  public JavaCaller(String path, Dataset<Row> df) {
    this.path = path;
    this.df = df;
    Options loading = new Options().tags("serve").engine("tensorflow");
    this.model = TfScore.load(df.sparkSession(), path, loading);
  }

  public Dataset<Row> predict() {
    return model.predict(df, options.batchSize(3));
  }

  public Dataset<Row> call() {
    return df.withColumn("score", model.apply(Collections.singletonMap("x", "features")));
  }

  public Dataset<Row> transform() {
    return new TfScoreModel()
        .setModelPath(path)
        .setFeed(new String[] {"x=features"})
        .setFetch(new String[] {"score=y"})
        .transform(df);
  }

  public Report write(String output) {
    return model.write(df, output, options.keep("id", "features").outputFormat("parquet"));
  }

  public Report predictFiles(String input, String output) {
    return model.predictFiles(
        Collections.singletonList(input), output, options.keep("id").outputFormat("parquet"));
  }

  public List<?> predictInstance(float[] features) {
    List<Map<String, Object>> rows =
        model.predictInstances(Collections.singletonList(Collections.singletonMap("x", features)));
    return (List<?>) rows.get(0).get("y");
  }
}
