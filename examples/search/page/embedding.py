"""Texts to vectors, with Sentence Transformers."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from streamdml.errors import InputError

Embed = Callable[[list[str]], NDArray[np.floating]]

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def load_model(name: str) -> Embed:
    """`name` is a model on the Hugging Face Hub, or a folder."""
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError as error:
        raise InputError(f"{error}: run pip install -e '.[search-page]'") from None
    try:
        model = SentenceTransformer(name)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot load the model {name}: {error}") from None
    return lambda texts: model.encode(texts, show_progress_bar=False)
