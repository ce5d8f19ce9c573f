"""Writes all-MiniLM-L6-v2 as a SavedModel, for what compares tfscore with TensorFlow: FOLDER."""

import sys

SOURCE = "sentence-transformers/all-MiniLM-L6-v2"


def download(folder):
    """Writes a `save_pretrained` folder. It reads PyTorch's weights, without PyTorch."""
    import huggingface_hub
    import safetensors.numpy
    import transformers
    from transformers.modeling_tf_pytorch_utils import load_pytorch_state_dict_in_tf2_model

    model = transformers.TFAutoModel.from_config(transformers.AutoConfig.from_pretrained(SOURCE))
    model.build_in_name_scope()
    weights = huggingface_hub.hf_hub_download(SOURCE, "model.safetensors")
    load_pytorch_state_dict_in_tf2_model(model, safetensors.numpy.load_file(weights))
    model.save_pretrained(folder, saved_model=True)
    transformers.AutoTokenizer.from_pretrained(SOURCE).save_pretrained(folder)
    # It holds the length at which sentence-transformers cuts a text.
    huggingface_hub.hf_hub_download(SOURCE, "sentence_bert_config.json", local_dir=folder)
    return folder


if __name__ == "__main__":
    download(sys.argv[1])
