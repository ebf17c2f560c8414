"""Time rounds of node checks while some nodes hang, and see what they cost a sale.

python -m benchmarks.checks [--nodes N] [--hanging N] [--seconds S]
"""

import argparse
import asyncio
import resource
import time

from app.db.embedded import throwaway_cluster
from app.demo.panel import SimulatedPanel, Wings
from app.panel.wings import WingsClient
from app.settings import Settings
from benchmarks import rig, shop
from benchmarks.load import measure

INTERVAL = Settings.model_fields["node_check_interval"].default


def time_a_round(panel: SimulatedPanel) -> None:
    urls = {node.id: f"http://{node.fqdn}:{node.wings_port}" for node in panel.nodes.values()}
    client = WingsClient()
    began, cpu = time.monotonic(), time.thread_time()
    problems = asyncio.run(client.check_all(urls, INTERVAL))
    print(
        f"A round takes {time.monotonic() - began:.1f} of its {INTERVAL} seconds, and "
        f"{time.thread_time() - cpu:.2f} of CPU. {sum(map(bool, problems.values()))} nodes fail.\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser("benchmarks.checks", description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--hanging", type=int, default=100)
    parser.add_argument("--seconds", type=float, default=INTERVAL)
    options = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    with throwaway_cluster() as url, SimulatedPanel() as panel:
        shop.add_roomy_nodes(panel, options.nodes)
        panel.serve_wings()
        for node in list(panel.nodes.values())[options.nodes - options.hanging :]:
            node.wings = Wings(delay=3600)  # The last ones, which is the worst case for a round.
        time_a_round(panel)
        print("| Checks | Holds a second | p50 ms | p99 ms |\n|---|--:|--:|--:|")
        for name, interval in (("Off", 0), ("On", INTERVAL)):
            with rig.roost(panel, rig.new_database(url), node_check_interval=interval) as roost:
                found = measure(roost.store, shop.hold, options.seconds)
            print(f"| {name} | {found.per_second:,.0f} | {found.p50_ms:.1f} | {found.p99_ms:.1f} |")


if __name__ == "__main__":
    main()
