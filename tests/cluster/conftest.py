import os
from unittest.mock import patch

import pytest
from ray.cluster_utils import Cluster

from cluster.session import quiet_environment
from tests.runs import free_port


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    """A head without CPUs, and a worker with two pretend GPUs. Commands join it."""
    with patch.dict(os.environ, quiet_environment(tmp_path_factory.mktemp("home"))):
        head = {"num_cpus": 0, "include_dashboard": True, "dashboard_port": free_port()}
        # A lost node is noticed in a few seconds rather than half a minute.
        head["_system_config"] = {"health_check_period_ms": 300, "health_check_initial_delay_ms": 0}
        cluster = Cluster(initialize_head=True, head_node_args=head)
        try:
            cluster.add_node(num_cpus=2, num_gpus=2)
            os.environ["RAY_ADDRESS"] = cluster.address
            yield cluster
        finally:
            cluster.shutdown()
