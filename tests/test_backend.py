"""Detection of JAX's initialization, which relies on a private JAX API."""

import subprocess
import sys

PROGRAM = """
import os
import jax
from thermojax.training import backend

assert not backend.is_backend_initialized()
backend.start_backend(1)
assert not backend.is_backend_initialized() and os.environ["PJRT_NPROC"] == "1"
jax.devices()
assert backend.is_backend_initialized()
backend.start_backend(2)
assert backend.count_cpu_threads() == 1
"""


def test_thread_count_changes_only_before_initialization():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
