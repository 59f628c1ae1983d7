#!/bin/bash
# sbatch deploy/slurm.sbatch grid experiments/icl-table1.yaml
# Activate the environment first. Your home, or ICL_RAY_HOME and HF_HOME, must be on shared storage.
#SBATCH --job-name=icl-ray
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --gpus-per-node=4
#SBATCH --time=12:00:00
#SBATCH --signal=B:TERM@120
set -euo pipefail

# A home for Ray alone, in which this file keeps the head from querying cloud metadata addresses.
private=$(mktemp -d)
echo '{}' > "$private/ray_bootstrap_config.yaml"
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9
export HF_HOME=${HF_HOME:-$HOME/.cache/huggingface}
port=$((20000 + SLURM_JOB_ID % 10000))
address=$(hostname --ip-address | cut -d' ' -f1):$port
size=(--num-cpus "$SLURM_CPUS_PER_TASK" --block)

HOME=$private ray start --head --port "$port" --include-dashboard=false "${size[@]}" &
until ray status --address "$address" > /dev/null 2>&1; do sleep 2; done
if ((SLURM_JOB_NUM_NODES > 1)); then
  others=$((SLURM_JOB_NUM_NODES - 1))
  srun --nodes "$others" --ntasks "$others" --exclude "$SLURMD_NODENAME" ray start --address "$address" "${size[@]}" &
fi
export RAY_ADDRESS=$address
python -c "
import ray, time
ray.init()
while len(ray.nodes()) < $SLURM_JOB_NUM_NODES:
    time.sleep(2)"

# SIGTERM before the time limit leaves a state that the same command resumes.
exec icl-ray "$@"
