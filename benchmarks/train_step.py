"""Times favtGAN's training step at the paper's size beside PyTorch's; see method_steps.py.

python benchmarks/train_step.py [--batch 4 12] [--steps 8]
"""

import argparse

from method_steps import print_table

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, nargs="+", default=[4, 12])
    parser.add_argument("--steps", type=int, default=8, help="the least number that is timed")
    flags = parser.parse_args()
    print_table([f"favtgan:paper,train.batch_size={size}" for size in flags.batch], flags.steps)
