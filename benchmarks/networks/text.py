"""Two text models from Hugging Face, with their real weights, and real sentences for them."""

import re

import numpy as np

from benchmarks import accuracy, files

TOKENS, TRIAL_SENTENCES = 48, 400
SOURCES = {
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", "TFAutoModel"),
    "distilbert": (
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "TFAutoModelForSequenceClassification",
    ),
}


def load(name):
    """The published weights are for PyTorch, which this reads without it."""
    import huggingface_hub
    import safetensors.numpy
    import transformers
    from transformers.modeling_tf_pytorch_utils import load_pytorch_state_dict_in_tf2_model

    source, kind = SOURCES[name]
    model = getattr(transformers, kind).from_config(transformers.AutoConfig.from_pretrained(source))
    model.build_in_name_scope()
    weights = huggingface_hub.hf_hub_download(source, "model.safetensors")
    return load_pytorch_state_dict_in_tf2_model(model, safetensors.numpy.load_file(weights))


def sentences(count):
    """Plain English sentences from the reference manual that comes with Python."""
    from pydoc_data.topics import topics

    prose = " ".join(" ".join(topics.values()).split())
    found = sorted(set(re.findall(r"(?<=\. )[A-Z][a-zA-Z ,;'()-]{40,200}\.(?= )", prose)))
    return np.random.default_rng(0).permutation(found)[:count].tolist()


def tokens(name, count):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(SOURCES[name][0])
    options = {"padding": "max_length", "truncation": True, "max_length": TOKENS}
    encoded = tokenizer(sentences(count), **options)
    return {key: np.array(values, np.int32) for key, values in encoded.items()}


def export(name, folder, rows):
    load(name).save_pretrained(folder / "pretrained", saved_model=True)
    (folder / "pretrained" / "saved_model" / "1").rename(folder / "model")
    (folder / "pretrained" / "tf_model.h5").unlink()
    return tokens(name, rows)


def write_trial(network, folder):
    """Sentences to judge an approximation on, and TensorFlow's own results for them."""
    import tensorflow as tf

    inputs = tokens(network.name, TRIAL_SENTENCES)
    files.write_parquet(folder / "data", {"id": np.arange(TRIAL_SENTENCES), **inputs})
    saved = tf.saved_model.load(str(network.model))
    batches = tf.data.Dataset.from_tensor_slices(inputs).batch(16)
    results = [saved.signatures["serving_default"](**batch)[network.output] for batch in batches]
    np.savez(folder / "expected", results=np.concatenate(results), mask=inputs["attention_mask"])


def closeness(folder, scores):
    """How near `scores` are to TensorFlow's: by label for logits, else by mean embedding."""
    trial = np.load(folder / "expected.npz")
    expected, found = trial["results"], scores[:, 1:].reshape(trial["results"].shape)
    if expected.ndim == 2:
        return accuracy.of_logits(expected, found)
    pooled = ((each * trial["mask"][..., None]).sum(1) for each in (expected, found))
    return accuracy.of_embeddings(*pooled)
