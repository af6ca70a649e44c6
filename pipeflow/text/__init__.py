"""Transforms for text. Each works in `map`, and as a plain callable on one cell."""

from pipeflow.text.tokenize import Tokenize
from pipeflow.text.vocab import Lookup, Vocab
from pipeflow.text.words import AddToken, ToNumber, Truncate, WhitespaceTokenizer

__all__ = ["AddToken", "Lookup", "ToNumber", "Tokenize", "Truncate", "Vocab", "WhitespaceTokenizer"]
