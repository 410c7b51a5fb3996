"""Runs a Ray cluster of two nodes on loopback, until its standard input closes."""

import sys

from ray._private.node import Node
from ray.cluster_utils import Cluster

# With the dashboard and usage statistics off, this process would still ask for a cloud's metadata,
# and report that statistics are off.
Node.start_api_server = lambda *arguments, **options: None

cluster = Cluster()
shared = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "include_log_monitor": False}
cluster.add_node(include_dashboard=False, no_monitor=True, temp_dir=sys.argv[1], **shared)
cluster.add_node(**shared)
print(cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
