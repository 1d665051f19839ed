"""EGB, the binary training format of Encog and Shifu."""

from featmill.egb.editor import Editor, edit
from featmill.egb.layout import EgbError
from featmill.egb.reader import EgbFile, read
from featmill.egb.writer import write

__all__ = ["Editor", "EgbError", "EgbFile", "edit", "read", "write"]
