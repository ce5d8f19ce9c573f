"""What a user would write in place of each feature, with NumPy and the usual libraries.

Each function takes the model as `call`, over arrays, and an Arrow batch. It gives a column.
"""

import base64
import functools
import io

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks import peers
from benchmarks.files import as_array, as_column
from benchmarks.sweep import models
from benchmarks.sweep.models import CLASSES, SIDE, STEPS, VOCABULARY, WIDTH

NAMES = [f"class {index}" for index in range(CLASSES)]
LENGTH, WINDOW, OVERLAP = 32, 128, 16
PHOTOS_A_CALL, TEXTS_A_CALL = 64, 512


@functools.cache
def signature(model):
    tf, serve = peers.tensorflow(), peers.signature(models.path(model))
    # The signature lives only as long as what was loaded.
    loaded, specs = peers.loaded(models.path(model), 1), serve.structured_input_signature[1]

    def call(**arrays):
        assert loaded
        tensors = {name: tf.constant(x, specs[name].dtype) for name, x in arrays.items()}
        return serve(**tensors)["output_0"].numpy()

    return call


def matrix(rows):
    return as_array(rows["x"], [WIDTH])


def strings(column):
    return column.to_numpy(zero_copy_only=False)


def numbers(call, rows):
    return call(x=matrix(rows))


def after(step):
    """A fetch's way: `step` works on the model's output."""
    return lambda call, rows: step(numbers(call, rows))


def by_name(call, rows):
    return call(**{name: strings(rows[name])[:, None] for name in ("age", "spend", "plan")})


def joined(call, rows):
    return call(x=np.column_stack([rows[f"c{index}"] for index in range(WIDTH)]))


def stacked(call, rows):
    return call(x=np.stack([as_array(rows[name], [STEPS]) for name in "abc"], -1))


def reshaped(call, rows):
    return call(x=as_array(rows["x"], [STEPS, 3]))


def normalized(call, rows):
    return call(x=((matrix(rows) - 0.5) / 2).astype(np.float32))


def from_bytes(call, rows, decode=bytes):
    data = b"".join(map(decode, rows["x"].to_pylist()))
    return call(x=np.frombuffer(data, np.float32).reshape(-1, WIDTH))


from_base64 = functools.partial(from_bytes, decode=base64.b64decode)


def from_protos(call, rows):
    from tensorflow.core.framework.tensor_pb2 import TensorProto

    return from_bytes(call, rows, lambda data: TensorProto.FromString(data).tensor_content)


def with_defaults(call, rows):
    x = np.zeros((len(rows), WIDTH), np.float32)
    x[strings(rows["x"].is_valid())] = matrix(rows)
    return call(x=x)


def example_of(**features):
    example = peers.tensorflow().train.Example()
    for name, values in features.items():
        feature = example.features.feature[name]
        (feature.int64_list if name == "id" else feature.float_list).value.extend(values)
    return example.SerializeToString()


def examples(call, rows):
    return call(examples=[example_of(x=row) for row in matrix(rows).tolist()])


def places(lists):
    """For each item of all the lists, its row and its place in that row."""
    row = pc.list_parent_indices(lists).to_numpy()
    starts = lists.offsets.to_numpy() - lists.offsets[0].as_py()
    return row, np.arange(len(row)) - starts[row]


def sparse(call, rows):
    indices = np.column_stack([places(rows["ids"])[0], rows["ids"].flatten()])
    values = rows["weights"].flatten().to_numpy()
    return call(indices=indices, values=values, shape=[len(rows), VOCABULARY])


def ragged(call, rows):
    splits = rows["ids"].offsets.to_numpy().astype(np.int64)
    return call(values=rows["ids"].flatten().to_numpy(), splits=splits - splits[0])


def one_by_one(call, rows):
    return np.stack([call(x=ids) for ids in strings(rows["ids"])])


def token_states(call, lists, length):
    row, place = places(lists)
    ids, mask = np.zeros((2, len(lists), length), np.int32)
    kept = place < length
    ids[row[kept], place[kept]] = lists.flatten().to_numpy()[kept]
    mask[row[kept], place[kept]] = 1
    return call(input_ids=ids, attention_mask=mask), mask


def pooled(call, lists, length):
    states, mask = token_states(call, lists, length)
    return np.einsum("ntd->nd", states) / mask.sum(1, keepdims=True, dtype=np.float32)


def padded(call, rows):
    return pooled(call, rows["ids"], LENGTH)


def first_token(call, rows):
    return token_states(call, rows["ids"], LENGTH)[0][:, 0]


@functools.cache
def tokenizer(length, overlap):
    import tokenizers

    found = tokenizers.Tokenizer.from_file(str(models.path("tokens") / "tokenizer.json"))
    found.enable_truncation(length, stride=overlap)
    return found


def embedded(call, encodings):
    parts = []
    for at in range(0, len(encodings), TEXTS_A_CALL):
        lists = pa.array([each.ids for each in encodings[at : at + TEXTS_A_CALL]])
        parts.append(pooled(call, lists, pc.max(pc.list_value_length(lists)).as_py()))
    return np.concatenate(parts)


def tokenized(call, rows):
    return embedded(call, tokenizer(WINDOW, 0).encode_batch_fast(rows["text"].to_pylist()))


def chunked(call, rows):
    texts = tokenizer(WINDOW, OVERLAP).encode_batch_fast(rows["text"].to_pylist())
    windows = [[first, *first.overflowing] for first in texts]
    vectors = embedded(call, [window for each in windows for window in each])
    offsets = np.cumsum([0, *map(len, windows)]).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, as_column(vectors))


def of_text(call, rows):
    return call(x=strings(rows.column(rows.num_columns - 1)))


def of_photos(pixels):
    def score(call, rows):
        files = rows["content"].to_pylist()
        calls = (files[at : at + PHOTOS_A_CALL] for at in range(0, len(files), PHOTOS_A_CALL))
        return np.concatenate([call(x=np.stack([pixels(file) for file in each])) for each in calls])

    return score


def opened(file):
    from PIL import Image

    return Image.open(io.BytesIO(file)).convert("RGB")


def resized(file):
    return peers.tensorflow().image.resize(np.asarray(opened(file)), (SIDE, SIDE)).numpy()


def cropped(file):
    image = opened(file)
    size = [side * 72 // min(image.size) for side in image.size]
    left, top = ((side - SIDE) // 2 for side in size)
    return np.asarray(image.resize(size), np.float32)[top:, left:][:SIDE, :SIDE, ::-1]


def preprocessed(file):
    from PIL import Image

    return np.asarray(opened(file).resize((SIDE, SIDE), Image.BILINEAR), np.float32) / 127.5 - 1


def softmax(y):
    powers = np.exp(y - y.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def top_three(y):
    indices = np.argsort(-y, 1)[:, :3]
    fields = map(as_column, (indices, np.take_along_axis(y, indices, 1)))
    return pa.StructArray.from_arrays(list(fields), ["indices", "values"])


def as_protos(y):
    make = peers.tensorflow().make_tensor_proto
    return pa.array([make(row).SerializeToString() for row in y])


def spread(results, is_good):
    """A result for each row, which is null for those that are not good."""
    return as_column(results).take(pa.array(np.cumsum(is_good) - 1, mask=~is_good))


def whole_rows(call, rows):
    is_good = strings(pc.equal(pc.list_value_length(rows["x"]), WIDTH).fill_null(False))
    return spread(numbers(call, rows.filter(is_good)), is_good)


def halving(call, rows):
    """A call that fails is tried again in halves."""
    try:
        return as_column(call(item=rows["item"].to_numpy()))
    except peers.tensorflow().errors.InvalidArgumentError:
        if len(rows) == 1:
            return pa.nulls(1, pa.list_(pa.float32()))
        halves = rows[: len(rows) // 2], rows[len(rows) // 2 :]
        return pa.concat_arrays([halving(call, half) for half in halves])
