package io.tfscore;

/** A failure whose message names the place, the cause and the cure. */
public class TfScoreException extends RuntimeException {
  private static final long serialVersionUID = 1L;

  private final String kind;

  public TfScoreException(String kind, String message) {
    super(message);
    this.kind = kind;
  }

  public TfScoreException(String kind, String message, Throwable cause) {
    super(message, cause);
    this.kind = kind;
  }

  /** One of usage, row, damaged, limit, model, failed, io, cancelled and internal. */
  public String kind() {
    return kind;
  }
}
