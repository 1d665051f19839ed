"""Write a generated click log in Criteo's form, whose labels depend on C1, C2, C3 and I1 and on nothing else."""

import argparse

import numpy as np

TOKENS_A_COLUMN = 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("--rows", type=int, default=50_000)
    arguments = parser.parse_args()
    random = np.random.default_rng(0)
    numbers = random.integers(0, 5000, (arguments.rows, 13))
    tokens = random.integers(0, TOKENS_A_COLUMN, (arguments.rows, 26)) + TOKENS_A_COLUMN * np.arange(26)
    effects = random.normal(size=3 * TOKENS_A_COLUMN)
    logits = effects[tokens[:, :3]].sum(axis=1) + numbers[:, 0] / 5000 - 2
    labels = random.random(arguments.rows) < 1 / (1 + np.exp(-logits))
    np.savetxt(arguments.path, np.column_stack([labels, numbers, tokens]), ["%d"] * 14 + ["%08x"] * 26, "\t")


if __name__ == "__main__":
    main()
