"""Takes the pictures of the viewer that the README and the docs show. Needs Chromium.

ragen sweep examples/ablations/critic.yaml trainer.total_training_steps=160 --runs seed-1
python -m scripts.viewer_pictures results/critic
"""

import argparse
import json
import shutil
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from benchmarks.viewer import OFFLINE, serving

IMAGES = Path(__file__).parents[1] / "docs" / "images"
GRPO, PPO = "grpo/seed-1", "ppo/seed-1"
STEP = 120
WIDTH, MARGIN = 1360, 8


def pictures(folder: Path) -> dict[str, tuple[str, str]]:
    """By its name, each one's address, and the element below which it ends."""
    episodes = map(json.loads, (folder / GRPO / f"episodes/train_step_{STEP}.jsonl").read_text().splitlines())
    line = next(
        n for n, episode in enumerate(episodes) if episode["outcome"] == "success" and len(episode["turns"]) > 4
    )
    return {
        "curves": (f"curves?run={GRPO}&run={PPO}", ".charts figure:nth-child(6)"),
        "health": (f"curves?run={GRPO}", ".charts figure:nth-child(3)"),
        "episode": (f"episode?run={GRPO}&mode=train&step={STEP}&line={line}&turn=3", ".scene"),
        "compare": (f"compare?first={GRPO}&show=better", ".columns"),
    }


def take(page: Page, address: str, last: str, file: Path) -> None:
    page.goto(address, wait_until="networkidle")
    box = page.locator(last).bounding_box()
    clip = {"x": 0, "y": 0, "width": WIDTH, "height": box["y"] + box["height"] + MARGIN}
    page.screenshot(path=file, full_page=True, clip=clip)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help=f"the folder that holds {GRPO} and {PPO}")
    folder = parser.parse_args().folder
    with serving(folder) as (url, _), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        for name, (route, last) in pictures(folder).items():
            page = browser.new_page(viewport={"width": WIDTH, "height": 740})
            take(page, f"{url}#/{route}", last, IMAGES / f"{name}.png")


if __name__ == "__main__":
    main()
