"""The nodes that a cluster has, and those that its autoscaler could add."""

import os
from pathlib import Path

import ray
import yaml

from cluster.placement import Node, Placement


def live_nodes() -> list[Node]:
    return [
        Node(node["NodeID"], node["Resources"].get("CPU", 0), node["Resources"].get("GPU", 0))
        for node in ray.nodes()
        if node["Alive"]
    ]


def launchable_nodes() -> list[Node]:
    """Every worker of the launcher file that `ray up` leaves on the head, where jobs run."""
    path = Path.home() / "ray_bootstrap_config.yaml"
    config = yaml.safe_load(path.read_text()) if path.exists() else {}
    nodes: list[Node] = []
    for name, kind in config.get("available_node_types", {}).items():
        if name != config.get("head_node_type"):
            resources = kind.get("resources", {})
            count = kind.get("max_workers", config.get("max_workers", 0))
            nodes += [Node(None, resources.get("CPU", 0), resources.get("GPU", 0))] * count
    return nodes[: config.get("max_workers")]


def all_nodes(launchable: list[Node]) -> list[Node]:
    """The live nodes, and the launchable ones that have not come up yet."""
    live, rest = live_nodes(), list(launchable)
    for node in live:
        if (twin := Node(None, node.cpus, node.gpus)) in rest:
            rest.remove(twin)
    return live + rest


def check_room(placement: Placement, cluster: list[Node]) -> None:
    """KubeRay can add GPU nodes, but does not tell a job of what kind, so there we wait and see."""
    if not (placement.gpus(cluster) and "RAY_USAGE_STATS_KUBERAY_IN_USE" in os.environ):
        placement.check(cluster)
