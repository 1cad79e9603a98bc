"""Standard output contains only results. All other output goes to standard error."""

import logging
import os
import sys
import warnings
from typing import TextIO


def take_stdout() -> TextIO:
    """Returns a stream for results, and redirects all other standard output to standard error."""
    results = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # Otherwise oneDNN logs a notice.
    logging.basicConfig(format="%(message)s", level=logging.CRITICAL)
    logging.getLogger("absl").setLevel(logging.CRITICAL)
    logging.getLogger("thermojax").setLevel(logging.INFO)
    if not sys.warnoptions:
        warnings.simplefilter("ignore")
        # Callbacks of a failed save raise later; the failure itself has already been reported.
        sys.unraisablehook = lambda _: None
    return results
