# `ray up cluster.yaml`: a CPU head and up to eight GPU workers on AWS, started when runs need them.
# Fill in the two values marked CHANGE. docs/clusters.md explains the rest.
cluster_name: icl-ray
max_workers: 8
idle_timeout_minutes: 10
auth_mode: token

provider:
  type: aws
  region: us-east-1

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # keeps runs off the head
    node_config:
      InstanceType: m6i.2xlarge
      ImageId: ami-CHANGE  # an Ubuntu Deep Learning AMI of your region
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {}
    node_config:
      InstanceType: g5.2xlarge
      ImageId: ami-CHANGE
      BlockDeviceMappings: *disk

file_mounts:
  ~/icl-ray: .
rsync_exclude: ["**/.git", "**/.venv"]
cluster_synced_files: []

setup_commands:
  # CHANGE fs-CHANGE to an EFS file system that the nodes' security group may reach.
  - >-
    mountpoint -q /shared || (sudo apt-get install -y nfs-common && sudo mkdir -p /shared &&
    sudo mount -t nfs4 -o nfsvers=4.1 fs-CHANGE.efs.us-east-1.amazonaws.com:/ /shared && sudo chown ubuntu /shared)
  - python3 -m venv ~/venv && ~/venv/bin/pip install ~/icl-ray boto3
  - >-
    grep -q ICL_RAY_HOME ~/.bashrc || echo 'export PATH=~/venv/bin:$PATH ICL_RAY_HOME=/shared/icl-ray
    HF_HOME=/shared/huggingface RAY_ADDRESS=auto RAY_USAGE_STATS_ENABLED=0
    MLFLOW_TRACKING_URI=sqlite:////home/ubuntu/mlflow.db' >> ~/.bashrc

head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
