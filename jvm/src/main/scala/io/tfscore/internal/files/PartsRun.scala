package io.tfscore
package internal
package files

import java.util.concurrent.{LinkedBlockingQueue, TimeUnit}

import scala.collection.mutable
import scala.concurrent.ExecutionContext
import scala.util.{Failure, Success, Try}
import scala.util.control.NonFatal

import org.apache.spark.rdd.RDD
import org.slf4j.LoggerFactory

import bridge.{Counters, Plan, Request}
import hadoop.{Environment, Failures, PinnedModel}

/**
 * Runs the Spark job that writes one part a partition, and commits it.
 *
 * @param sizes the input bytes of each part, which progress is measured in
 * @param checkInput fails if the input has changed, which also explains a task's failure
 */
private[files] final class PartsRun[T](
    env: Environment,
    model: PinnedModel,
    plan: Plan,
    rdd: RDD[T],
    intake: Intake[T],
    sizes: Seq[Long],
    output: Output,
    watch: Watch,
    checkInput: () => Unit = () => ()) {
  import PartsRun._

  private val context = rdd.context
  private val gauges = new Gauges(context)
  private val watcher = new Watcher(rdd.id, gauges)
  private val earlier = output.finished
  private val wanted = sizes.indices.diff(earlier.map(_.index)).toVector
  private val accepted = mutable.Map.empty[Int, Part]
  private var totals = earlier.map(_.counters).foldLeft(Counters.zero)(_ + _)

  /** Returns the parts that this run wrote, once the whole output is committed. */
  def run(): Seq[Part] =
    try {
      val task = new PartTask(env, model, plan, intake, output.begin(), gauges)
      def written = output.leftByFailure(accepted.size)
      try if (wanted.nonEmpty) Failures.sayingWhatIsWritten(written)(runTasks(task))
      catch {
        case NonFatal(failure) =>
          throw Try(checkInput()).failed.filter(_.isInstanceOf[TfScoreException]).getOrElse(failure)
      }
      checkInput()
      checkTotals()
      watch.stopIfCancelled()
      output.commit((earlier ++ accepted.values).sortBy(_.index))
      accepted.values.toVector
    } catch {
      case failure: Throwable =>
        for (e <- Try(output.abort(accepted.values.toVector)).failed) {
          log.warn(Failures.redact(s"The failed job's files could not all be removed: $e"))
        }
        throw failure
    }

  private def runTasks(task: PartTask[T]): Unit = {
    // Results are taken on this thread, as Spark's scheduler must not wait for a file system.
    val results = new LinkedBlockingQueue[Try[Part]]()
    val deliver = (_: Int, result: Array[Byte]) => results.put(PartTask.decode(result))
    context.addSparkListener(watcher)
    try {
      val job = context.submitJob(rdd, task, wanted, deliver, ())
      job.onComplete(_.failed.foreach(e => results.put(Failure(e))))(ExecutionContext.global)
      try {
        while (accepted.size < wanted.size) {
          Option(results.poll(TickMillis, TimeUnit.MILLISECONDS)).foreach {
            case Success(part) => accept(part)
            case Failure(failure) => throw failure
          }
          if (results.isEmpty) watch.show(progress)
        }
      } catch {
        case failure: Throwable =>
          if (!context.isStopped) Try {
            job.cancel()
            watcher.awaitQuiet(KillMillis)
          }
          throw failure
      }
    } finally context.removeSparkListener(watcher)
  }

  private def accept(part: Part): Unit = {
    output.accept(part)
    accepted(part.index) = part
    totals += part.counters
    if (plan.maxErrors >= 0 && totals.failedRows > plan.maxErrors) checkTotals()
  }

  private def checkTotals(): Unit = Request.checkTotals(plan, totals).send(env.process())

  private def progress: Progress = {
    var (rows, done, all) = (0L, 0L, 0L)
    for (index <- wanted) {
      val size = sizes(index).max(1)
      val (partRows, bytes) =
        accepted.get(index).fold(watcher.read(index))(part => (part.counters.inputRows, size))
      rows += partRows
      done += bytes.min(size)
      all += size
    }
    Progress(rows, done.toDouble / all, earlier.size + accepted.size, sizes.size)
  }
}

private object PartsRun {
  private val log = LoggerFactory.getLogger("io.tfscore")
  private val TickMillis = 250L
  private val KillMillis = 30000L
}
