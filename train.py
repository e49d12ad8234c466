"""Train an agent: `python train.py --config-name quickstart`, with Hydra overrides after it."""

from ragen.cli import train_main
from ragen.trainer.agent_trainer import train

if __name__ == "__main__":
    train_main(train)  # like @hydra.main: it composes the config, and calls train(config)
