# A Ray cluster on AWS: a CPU head, and GPU workers that come and go with the work.
# docs/cluster.md explains how to use it, and what to change for another cloud.
cluster_name: dual-track-cot
max_workers: 8
upscaling_speed: 8
idle_timeout_minutes: 5
auth_mode: token

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: rayproject/ray:2.61.0-py311-cpu
  worker_image: rayproject/ray:2.61.0-py311-gpu
  container_name: ray
  run_options: ["--ulimit nofile=65536:65536"]

head_node_type: head
available_node_types:
  head:
    # No CPUs on offer, so that no replica ever lands beside the driver.
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.xlarge
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 150}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6e.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 250}}

# Only the dependencies are installed. The code itself arrives with each job.
file_mounts:
  ~/dual-track-cot/pyproject.toml: ./pyproject.toml
  ~/dual-track-cot/constraints.txt: ./constraints.txt

setup_commands:
  - pip install --quiet uv
  - >-
    cd ~/dual-track-cot &&
    uv pip install --python "$(which python)" --requirements pyproject.toml --extra nf4
    --extra train --constraints constraints.txt

# The dashboard and the job API listen on loopback. `ray dashboard` reaches them over SSH.
head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --object-manager-port=8076
    --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076
