"""Makes docs/dashboard.png: python -m tests.web.screenshot.

Given a folder, it saves every page there instead.

The workers and their jobs are real. The counts of the days before today are made up.
"""

import math
import os
import random
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from sidework.devserver.server import LocalServer
from sidework.web.server import DashboardServer
from tests.support import Project, connect, wait_until
from tests.web.browser import chromium
from tests.web.serving import PAGE_PATHS

HERE = Path(__file__).parent
LOOKS = {"light": (1280, 800, "light"), "dark": (1280, 800, "dark"), "phone": (390, 800, "light")}


def invent_history(redis):
    for back in range(30):
        day = datetime.now(UTC).date() - timedelta(days=back)
        processed = int(
            random.uniform(0.9, 1.1) * (4.6e6 - back * 4e4) * (0.6 if day.weekday() > 4 else 1)
        )
        failed = int(processed * (0.11 if back == 9 else random.uniform(0.004, 0.015)))
        for name, count in (("processed", processed), ("failed", failed)):
            redis.incrby(f"stat:{name}:{day}", count)
            redis.incrby(f"stat:{name}", count)


def trade(shop, seconds):
    for tick in range(seconds * 4):
        count = int(10 + 3 * math.sin(tick / 30) + 2 * math.sin(tick / 11) + random.uniform(0, 3))
        shop.send_receipt.enqueue_many((tick, "ann@example.com") for _ in range(count))
        shop.resize.enqueue_many((f"uploads/{tick}.jpg", 640) for _ in range(count // 3))
        if random.random() < 0.3 + 0.6 * (200 < tick < 280):
            shop.deliver.enqueue(f"https://example.com/hooks/{tick}", "order.paid")
        time.sleep(0.25)


def save_every_page(browser, url, folder, job):
    for look, (width, height, scheme) in LOOKS.items():
        page = browser.new_page(viewport={"width": width, "height": height}, color_scheme=scheme)
        for path in (*PAGE_PATHS, f"job?id={job}"):
            page.goto(url + path)
            page.screenshot(path=folder / f"{look}-{path.partition('?')[0] or 'overview'}.png")
        page.close()


def main(folder=None):
    with (
        LocalServer() as server,
        tempfile.TemporaryDirectory() as path,
        Project(Path(path), server.url) as project,
    ):
        os.environ["REDIS_URL"] = server.url
        shop = project.write((HERE / "shop.py").read_text(), prelude="")
        with connect(server.url) as redis:
            invent_history(redis)
        project.start("-p", "2", "-g", "shop", "--log-level", "critical", *shop.QUEUES).wait_ready(
            2
        )
        shop.stock()
        wait_until(shop.has_settled)
        dashboard = DashboardServer(shop.app.admin, "127.0.0.1", 0)
        with dashboard.in_background(), chromium() as browser:
            page = browser.new_page(viewport={"width": 1280, "height": 868}, device_scale_factor=2)
            page.goto(dashboard.url)
            if folder:
                trade(shop, 10)
                save_every_page(
                    browser,
                    dashboard.url,
                    Path(folder),
                    shop.app.admin.jobs("dead").page().entries[0].id,
                )
            else:
                trade(shop, 124)  # As long as the live chart.
                page.screenshot(path=HERE.parents[1] / "docs" / "dashboard.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
