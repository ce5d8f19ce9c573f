package io.tfscore
package internal
package cli

import scala.util.{Failure, Success, Try}

import bridge.{GpuInfo, ProcessInfo, Request}

/** The doctor's check of the GPU that a task would use. TensorFlow must be loaded. */
private[cli] object GpuCheck {
  def apply(process: ProcessInfo): Check = Try(Request.checkGpu.send(process)) match {
    case Failure(e) => Check.failed("GPU", e.getMessage, "Correct the setting.")
    case Success(None) => Check.ok("GPU", "none is asked for, so models run on the CPU")
    case Success(Some(GpuInfo(address, _, None))) =>
      Check.ok("GPU", s"TensorFlow can use it: $address")
    case Success(Some(GpuInfo(_, true, Some((cause, cure))))) => Check.failed("GPU", cause, cure)
    case Success(Some(GpuInfo(address, false, Some((cause, cure))))) =>
      Check.warning("GPU", s"tasks with GPU $address score on the CPU: $cause", cure)
  }
}
