"""The `thermojax` command, also run as `python -m thermojax.main`."""

import os
import sys

from thermojax import cli, console

# glibc reads these settings only when a process starts.
HUGE_PAGES = "glibc.malloc.hugetlb=1"
# XLA allocates a step's scratch memory on every call. With these, glibc reuses a block of up to
# 256 MB without page faults, and backs a larger one with huge pages.
TRAINING_TUNABLES = (
    f"{HUGE_PAGES}:glibc.malloc.arena_max=1"
    f":glibc.malloc.mmap_threshold={256 << 20}:glibc.malloc.trim_threshold={512 << 20}"
)


def main() -> None:
    if sys.platform == "linux" and "GLIBC_TUNABLES" not in os.environ:
        is_training = "".join(sys.argv[1:2]).startswith(("--config", "--workdir", "train", "sweep"))
        tunables = TRAINING_TUNABLES if is_training else HUGE_PAGES
        os.execve(sys.executable, sys.orig_argv, os.environ | {"GLIBC_TUNABLES": tunables})
    sys.exit(cli.run(sys.argv[1:], console.take_stdout()))


if __name__ == "__main__":
    main()
