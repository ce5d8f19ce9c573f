"""Every workload, by the name that the command line takes."""

from benchmarks.networks import NETWORKS
from benchmarks.workloads import (
    forest,
    function,
    hub,
    memory,
    mnist,
    networks,
    photos,
    records,
    sentences,
    served,
    sparse,
)

# ResNet-50 comes first, since it needs new hosts, and the others can then use them.
USUAL = {
    **{name: networks.over_a_frame(network) for name, network in NETWORKS.items()},
    "photos": photos.TO_LABELS,
    "sentences": sentences.TO_EMBEDDINGS,
    "hub": hub.TO_EMBEDDINGS,
    "forest": forest.OVER_A_FRAME,
    "mlp-files": networks.MLP_FILES,
    "function": function.AS_A_COLUMN,
    "mnist": mnist.TO_TEXT,
    "serving": served.over_a_frame("serving", None),
    "serving-capped": served.over_a_frame("serving-capped", 1000),
    "sparse": sparse.TO_GDMIX,
    "read-narrow": records.reading("narrow"),
    "read-wide": records.reading("wide"),
    "write-narrow": records.writing("narrow"),
    "write-wide": records.writing("wide"),
}
# The rest run only when they are named.
WORKLOADS = {
    **USUAL,
    "one-file": records.ONE_FILE,
    "memory": memory.LARGE_MODEL,
    "scaling": mnist.SCALING,
    "latency": mnist.LATENCY,
}
HEADLINE = [*NETWORKS, "photos", "hub", "forest", "function"]


def is_in_headline(workload: str, contender: str) -> bool:
    if workload not in NETWORKS:
        return True
    if contender == networks.INT8:
        return NETWORKS[workload].flops >= networks.LARGE_FLOPS
    return contender in ["tfscore", *networks.TENSORFLOW_PEERS]
