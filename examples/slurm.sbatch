#!/bin/sh
# Trains on the hosts of a Slurm allocation, with one task for each GPU:
#   sbatch examples/slurm.sbatch --model gpt2 --data corpus.txt --out /shared/run
# Its arguments are those of `plait train`. The same command again resumes the run.
#
#SBATCH --job-name=plait
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=4
#SBATCH --time=24:00:00
#
# Five minutes before the time is up, the ranks are asked to save and stop.
#SBATCH --signal=USR1@300
#
# A job that is requeued, as when a host fails, resumes from its last checkpoint.
#SBATCH --requeue
#SBATCH --open-mode=append
set -eu

# GPU ranks meet at rank 0, on a port that other jobs are unlikely to have.
MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))
export MASTER_ADDR MASTER_PORT

# For CPU ranks, leave out --gpus-per-node above. They meet through PMIx.
exec srun --mpi=pmix --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  plait train --threads "$SLURM_CPUS_PER_TASK" "$@"
