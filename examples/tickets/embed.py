"""Copy a CSV file to Parquet, and add an `embedding` of its `text` column.

    python examples/tickets/embed.py examples/tickets/tickets.csv tickets.parquet

The first run downloads the model (90 MB) from Hugging Face. The texts stay on this machine.
"""

import sys

import numpy as np
import onnxruntime
import pandas as pd
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"


def embeddings(texts):
    """For each text, the mean of its first 128 tokens' vectors, scaled to length 1."""
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.padding = None
    encode = tokenizer.compile().encode
    network = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))
    for text in texts:
        ids = np.array([encode(text).ids], dtype=np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        mean = network.run(None, inputs)[0][0].mean(axis=0)
        yield mean / np.linalg.norm(mean)


if __name__ == "__main__":
    source, destination = sys.argv[1:]
    table = pd.read_csv(source, dtype=str, keep_default_na=False)
    table.assign(embedding=list(embeddings(table["text"]))).to_parquet(destination)
