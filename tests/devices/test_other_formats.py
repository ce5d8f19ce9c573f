"""Hub folders and ONNX files through the GPU's thread, on a stand-in card."""

from tests.onnx.cases import Case
from tests.support import commands, hub

PROGRAM = """
    import json, sys, tfscore
    from tests.onnx.cases import Case
    from tests.support import hub

    library, folder, exports, encoders = sys.argv[1:]
    spark = tfscore.session()
    spark.conf.set("spark.tfscore.onnxruntime.path", library)
    spark.conf.set("spark.tfscore.device", "gpu")
    texts = spark.createDataFrame([[text] for text in hub.TEXTS], "text string").coalesce(1)

    def score(path, df, **options):
        model = tfscore.load(path)
        report = model.write(df, f"{folder}/out", mode="overwrite", **options)
        return [row.asDict() for row in model.predict(df, **options).collect()], report.device

    found = {}
    for name in exports.split():
        case = Case.read(name)
        found[name] = score(case.path, case.frame(spark), fetch=case.fetch)
    for name in encoders.split():
        found[name] = score(hub.assemble(name, f"{folder}/{name}"), texts, feed=hub.TOKENIZE)
    print(json.dumps(found))
"""
DEVICES = {
    "torch_external_data": "gpu",
    "torch_script_batch_of_1": "gpu",
    "torch_uneven_lengths": "gpu",
    "sklearn_forest": "cpu",
    "sklearn_tfidf": "cpu",
}
ENCODERS = ["bert-mean-dense", "roberta_sequences", "mpnet-older", "electra-exported-sentences"]


def test_networks_run_on_the_card_and_trees_beside_it(cuda_build, driver, tmp_path):
    names = " ".join(DEVICES), " ".join(ENCODERS)
    env = {"LD_LIBRARY_PATH": driver(0)}
    found = commands.python(PROGRAM, cuda_build, tmp_path, *names, env=env)

    for name in DEVICES:
        Case.read(name).check(found[name][0])
    for name in ENCODERS:
        hub.assert_equal(found[name][0], hub.expected(name))
    devices = {name: device for name, (_, device) in found.items()}
    assert devices == DEVICES | dict.fromkeys(ENCODERS, "gpu")
