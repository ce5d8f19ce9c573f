"""The networks over a Parquet DataFrame, and the MLP from files to files."""

import functools

import tfscore
from benchmarks import HOME, files, peers, tuning
from benchmarks.networks import NETWORKS, text
from benchmarks.networks import prepare as making
from benchmarks.workload import TFSCORE, Contender, Host, Target, Workload

ARROW, UDF, JAVA = "mapInArrow", "predict_batch_udf", "TensorFlow Java"
TENSORFLOW_PEERS = [ARROW, UDF, JAVA]
BY_HAND, INT8, BFLOAT16 = "ONNX Runtime, converted by hand", "tfscore, int8", "tfscore, bfloat16"
# int8's mean covers the networks with so much work a row.
LARGE_FLOPS = 100e6
TRANSFORMERS = "distilbert", "minilm", "transformer"
COMPILED, TRIMMED = "tfscore, compiled", "mapInArrow, sorted and trimmed"
FORCED = {engine: f"tfscore, engine={engine}" for engine in ("tensorflow", "onnxruntime")}

EVERY_TARGET = [Target(TENSORFLOW_PEERS, 1.3), Target([BY_HAND], 1.2)]
MORE_TARGETS = {
    "mlp": [Target([UDF], 4), Target([ARROW], 3)],
    "distilbert": [Target([TRIMMED], 1.25)],
    "resnet": [
        Target(TENSORFLOW_PEERS, 1.8),
        *(Target([ARROW, UDF, BY_HAND], 1, measure) for measure in ("memory", "cold start")),
        Target([BY_HAND], 0.6, "cold start", COMPILED),
    ],
}


def prepare(network):
    making.prepare(network)
    tuning.tune(network)
    if network.name == "resnet":
        making.compile_anew(network)


def in_lower_precision(network, name, precision):
    compared = closeness = None
    if network.name in text.SOURCES:
        trial = HOME / "sentences" / network.name
        compared, closeness = trial / "data", functools.partial(text.closeness, trial)
    # A host's memory and cold start are those of one contender.
    host = Host(name) if network.name == "resnet" else TFSCORE
    start = peers.lower_precision_job(network, precision, compared)
    return Contender(name, start, host, closeness=closeness, chooses_engine=True)


def contenders(network):
    def contender(name, score, *more, **options):
        return Contender(name, peers.frame_job(score, network.data), *more, **options)

    python, java, onnx = (tuning.tuned(network, e) for e in ("tensorflow", "java", "onnxruntime"))
    yield contender("tfscore", peers.with_tfscore(network), chooses_engine=True)
    yield in_lower_precision(network, INT8, "int8")
    if network.name in TRANSFORMERS:
        yield in_lower_precision(network, BFLOAT16, "bfloat16")
    score = peers.with_map_in_arrow(network, "tensorflow", python.batch)
    yield contender(ARROW, score, peers.tensorflow_host(python.onednn), str(python))
    # Only there does tfscore gain by leaving out padding.
    if network.name == "distilbert":
        score = peers.with_map_in_arrow(network, "tensorflow", python.batch, peers.without_padding)
        yield contender(TRIMMED, score, peers.tensorflow_host(python.onednn), str(python))
    # It makes the same calls as mapInArrow, through pandas, so it runs only where it has a target.
    if network.name in ("mlp", "resnet"):
        # A host's memory and cold start are those of one contender.
        host = peers.tensorflow_host(python.onednn, UDF if network.name == "resnet" else "Python")
        yield contender(UDF, peers.with_predict_batch_udf(network, python.batch), host, str(python))
    score = peers.with_tensorflow_java(network, java.batch)
    yield contender(JAVA, score, Host(f"Java, oneDNN {java.onednn}", onednn=java.onednn), str(java))
    score = peers.with_map_in_arrow(network, "onnxruntime", onnx.batch)
    yield contender(BY_HAND, score, Host("ONNX Runtime", has_python_workers=True), str(onnx))
    if network.name == "resnet":
        yield contender(COMPILED, peers.with_tfscore(network, network.compiled), Host(COMPILED))
        for engine, name in FORCED.items():
            score = peers.with_tfscore(network, engine=engine)
            yield contender(name, score, Host(name), is_cold_only=True)
    yield peers.scan_floor("parquet")


def over_a_frame(network):
    return Workload(
        network.title,
        network.data,
        network.rows,
        functools.partial(prepare, network),
        lambda: list(contenders(network)),
        [*EVERY_TARGET, *MORE_TARGETS.get(network.name, [])],
        is_fresh=network.name == "resnet",
        bare=network.folder,
    )


MLP = NETWORKS["mlp"]


def files_with_tfscore(_spark, output):
    model = tfscore.load(MLP.model)
    options = {"fetch": peers.fetch(MLP), "keep": ["id"], "output_format": "parquet"}
    return peers.files_job(
        lambda inputs: model.predict_files(inputs, output, compression="snappy", **options),
        lambda: files.scores_in(output),
    )


def files_contenders():
    def daft(name, engine):
        best = tuning.tuned(MLP, engine)
        host = Host(name, master=None, onednn=best.onednn)
        return Contender(name, peers.with_daft(MLP, engine, best.batch), host, str(best))

    return [
        Contender("tfscore", files_with_tfscore),
        daft("Daft with TensorFlow", "tensorflow"),
        daft("Daft with ONNX Runtime", "onnxruntime"),
    ]


MLP_FILES = Workload(
    "MLP, Parquet files to Parquet files",
    MLP.data,
    MLP.rows,
    functools.partial(prepare, MLP),
    files_contenders,
    [Target(["Daft with TensorFlow"], 1.5)],
    bare=MLP.folder,
)
