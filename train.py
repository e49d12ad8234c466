"""Train an agent: `python train.py --config-name quickstart`, with Hydra overrides after it."""

from ragen.cli import train_main

if __name__ == "__main__":
    train_main()
