"""The light install leaves out the packages that serving a fitted router does not need."""

from collections.abc import Iterator
from contextlib import contextmanager

from triage_router.policies.base.errors import ModelError

_LEFT_OUT = {"onnx", "openpyxl", "peft", "pyarrow", "sentence_transformers", "skops", "torch", "transformers"}


@contextmanager
def full_install() -> Iterator[None]:
    """Says what to install if the code inside needs one of them. It is also a decorator."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (package := (error.name or "").partition(".")[0]) not in _LEFT_OUT:
            raise
        raise ModelError(
            f"This needs the package {package}, which the light install leaves out.\n"
            "To install everything, run `pip install .` in triage-router's folder, or use the full Docker image."
        ) from None
