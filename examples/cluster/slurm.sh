#!/usr/bin/env bash
# Answers a file of requests with one model on two nodes, with a GPU on each.
# No Slurm cluster has run this script.
#
#   troupe pull MODEL
#   sbatch examples/cluster/slurm.sh MODEL requests.jsonl
#
#SBATCH --job-name=troupe
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --mem=32G
#SBATCH --output=replies-%j.jsonl
#SBATCH --error=troupe-%j.log
set -euo pipefail

# srun passes it to every task.
TROUPE_CLUSTER_KEY=$(openssl rand -hex 32)
export TROUPE_CLUSTER_KEY

# Otherwise, if rank 0 fails before it listens, the rest wait out --join-timeout.
srun --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    troupe batch "$1" "$2"
