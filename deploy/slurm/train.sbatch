#!/bin/bash
# A learner on the job's first node, and an actor in each task. The run folder must be on a shared file system.
#
#     sbatch --ntasks=64 deploy/slurm/train.sbatch RUN_FOLDER --env CartPole-v1 --steps 1e9
#
# After a preemption, a node's failure or the time limit, the job is requeued and goes on from its checkpoint.
#SBATCH --job-name=fitgrad
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
set -u
fitgrad=${FITGRAD:-fitgrad}
out=${1:?usage: train.sbatch RUN_FOLDER [options of fitgrad learner]}
shift

"$fitgrad" learner --out "$out" --resume --listen 0.0.0.0:0 --advertise "$SLURMD_NODENAME" "$@" &
learner=$!
srun --kill-on-bad-exit=0 "$fitgrad" actor --join "$out/join.toml" &
actors=$!

# On SIGTERM the learner writes a checkpoint and exits.
requeue=
trap 'requeue=yes; kill -TERM $learner' USR1
trap 'kill -TERM $learner' TERM
while true; do
    wait $learner
    status=$?
    kill -0 $learner 2>/dev/null || break
done
kill $actors 2>/dev/null
[ -z "$requeue" ] || scontrol requeue "$SLURM_JOB_ID"
exit $status
