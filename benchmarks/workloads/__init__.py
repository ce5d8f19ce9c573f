"""Every workload, by the name that the command line takes."""

from benchmarks.workloads import images, memory, mlp, mnist, records, sparse

WORKLOADS = {
    "mnist": mnist.TO_TEXT,
    "mlp": mlp.FRAME,
    "mlp-files": mlp.FILES,
    "sparse": sparse.TO_GDMIX,
    "resnet": images.RESNET,
    "mobilenet": images.MOBILENET,
    "read-narrow": records.reading("narrow"),
    "read-wide": records.reading("wide"),
    "write-narrow": records.writing("narrow"),
    "write-wide": records.writing("wide"),
    "one-file": records.ONE_FILE,
    "memory": memory.LARGE_MODEL,
    "scaling": mnist.SCALING,
    "latency": mnist.LATENCY,
}
