"""Sentence embeddings from a small ONNX model on this computer."""

import os
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from evolve.common.errors import EvolveError
from evolve.common.schema import suggest

FOLDER_VARIABLE = "EVOLVE_ROUTER_DIR"
MAX_TOKENS = 256
CACHED_TEXTS = 20_000

# The weights are part of the measurement, so the revision is fixed.
_MODELS = {
    "all-MiniLM-L6-v2": ("Xenova/all-MiniLM-L6-v2", "751bff37182d3f1213fa05d7196b954e230abad9")
}
_WEIGHTS, _TOKENIZER = "onnx/model_quantized.onnx", "tokenizer.json"


class Embedder:
    def __init__(self, weights: Path, tokenizer: Path) -> None:
        import onnxruntime
        from tokenizers import Tokenizer

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])
        self._tokenizer = Tokenizer.from_file(str(tokenizer))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(MAX_TOKENS)
        self.embed = lru_cache(maxsize=CACHED_TEXTS)(self._embed)

    def count_tokens(self, text: str) -> int:
        return len(self._tokenizer.encode(text).ids)

    def _embed(self, text: str) -> NDArray[np.float64]:
        """A unit vector. Never batched: a quantised model's output depends on its whole batch."""
        ids = np.array([self._tokenizer.encode(text).ids], dtype=np.int64)
        inputs = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        mean: NDArray[np.float64] = self._session.run(None, inputs)[0][0].mean(0, dtype=np.float64)
        return mean / np.linalg.norm(mean)


@cache
def load_embedder(name: str) -> Embedder:
    if name not in _MODELS:
        raise EvolveError(f"There is no model `router/{name}`. {suggest(name, _MODELS)}")
    weights, tokenizer = (_model_file(name, file) for file in (_WEIGHTS, _TOKENIZER))
    try:
        return Embedder(weights, tokenizer)
    except Exception as error:  # neither library has a common base class for its errors
        raise EvolveError(
            f"The router's model in {tokenizer.parent} cannot be read: {error}. "
            "Delete that folder and fetch the model again."
        ) from None


def _model_file(name: str, file: str) -> Path:
    """From the user's folder, else from the cache with no request, else from the hub."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository, revision = _MODELS[name]
    by_hand = (
        f"copy {_WEIGHTS} and {_TOKENIZER} of {repository} into a folder, "
        f"and set {FOLDER_VARIABLE} to it"
    )
    if folder := os.environ.get(FOLDER_VARIABLE):
        if not (path := Path(folder, file)).is_file():
            raise EvolveError(f"{path} does not exist. Unset {FOLDER_VARIABLE}, or {by_hand}.")
        return path
    if isinstance(cached := try_to_load_from_cache(repository, file, revision=revision), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(repository, file, revision=revision))
    except Exception as error:  # whatever the HTTP client or the disk raises
        raise EvolveError(
            f"The router's model ({repository}, 23 MB) is not cached and could not be downloaded "
            f"from Hugging Face ({type(error).__name__}). Run once with a connection, or {by_hand}."
        ) from None
