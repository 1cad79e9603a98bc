"""JAX initialization: thread count, compiler options and the compilation cache."""

import logging
import os
from typing import Any

import jax

from thermojax import storage
from thermojax.parallel import count_cores

# Halves the compilation time without slowing the programs.
CPU_OPTIONS: dict[str, Any] = {"xla_backend_optimization_level": 1}

# Records a step as one CUDA graph. By default convolutions and short sequences stay outside it.
GPU_OPTIONS: dict[str, Any] = {
    "xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,CONVOLUTION",
    "xla_gpu_graph_min_graph_size": 1,
}

_log = logging.getLogger(__name__)


def count_cpu_threads() -> int:
    return int(os.environ.get("PJRT_NPROC") or count_cores())


def get_compiler_options() -> dict[str, Any]:
    return {"cpu": CPU_OPTIONS, "gpu": GPU_OPTIONS}.get(jax.default_backend(), {})


def is_backend_initialized() -> bool:
    """Returns whether JAX has initialized its backends. JAX has no public API for this."""
    from jax._src import xla_bridge

    return xla_bridge.backends_are_initialized()


def start_backend(threads: int | None = None) -> None:
    """Configures JAX. Must be called before the first computation.

    Args:
        threads: The CPU thread count. CPU reductions are bit-reproducible only at an equal count.
    """
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update(
            "jax_compilation_cache_dir", os.fspath(storage.get_cache_directory("xla"))
        )
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    # JAX reads PJRT_NPROC once, at initialization. Changing it later would make
    # `count_cpu_threads` incorrect.
    if threads and not is_backend_initialized():
        os.environ["PJRT_NPROC"] = str(threads)
    elif threads and threads != count_cpu_threads() and jax.default_backend() == "cpu":
        _log.warning(f"This run started on {threads} threads, so it will not be bit-reproducible.")
