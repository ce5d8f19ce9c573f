"""Embeds raw text with all-MiniLM-L6-v2, and finds the review that is nearest to a question.

It downloads the model. Run it with `.venv/bin/python -m examples.embeddings`.
"""

import numpy as np

import tfscore

MODEL = "hf://sentence-transformers/all-MiniLM-L6-v2"
REVIEWS = [
    "The battery was dead after two hours.",
    "Arrived a week late, and the box was crushed.",
    "Lovely sound, with deep bass and clear voices; I would buy them again for my café.",
    'Too small.\nThe label says "large", too.',
]
QUESTION = "Was the delivery on time?"


def main(model=MODEL):
    reviews = tfscore.session().createDataFrame(list(enumerate(REVIEWS)), "id long, review string")
    encoder = tfscore.load(model)
    feed = {"input_ids": "tokenize(review)"}

    embedded = encoder.predict(reviews, feed=feed).collect()
    (asked,) = encoder.predict_instances([{"review": QUESTION}], feed=feed)

    question = asked["sentence_embedding"]
    nearest = max(embedded, key=lambda row: np.dot(row.sentence_embedding, question))
    print(QUESTION, nearest.review, sep="\n")
    return embedded


if __name__ == "__main__":
    main()
