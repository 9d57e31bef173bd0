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

updates() { tail -n 1 "$out/progress.jsonl" 2>/dev/null | grep -o '"updates":[0-9]*' | cut -d : -f 2 | grep . || echo 0; }
is_running() { kill -0 "$1" 2>/dev/null; }
before=$(updates)

# A node's name need not be that of a host, and its address is what Slurm itself connects to.
address=$(scontrol show node "$SLURMD_NODENAME" | sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p')
"$fitgrad" learner --out "$out" --resume --listen 0.0.0.0:0 --advertise "${address:-$(hostname)}" --parallel "${SLURM_NTASKS:-1}" "$@" &
learner=$!

# On SIGTERM the learner writes a checkpoint and exits.
requeue= actors= deserted=0
trap 'requeue=yes; kill -TERM $learner' USR1
trap 'kill -TERM $learner' TERM
while is_running $learner; do
    # The join file of a run that is being extended says that it is over, until the learner writes it again.
    if grep -qs '^finished = false' "$out/join.toml"; then
        if [ -z "$actors" ]; then
            srun --kill-on-bad-exit=0 "$fitgrad" actor --join "$out/join.toml" &
            actors=$!
        elif ! is_running $actors && ((++deserted == 1)); then
            echo "srun has ended, so the run has no actors; stopping the learner" >&2
            # A preemption with a grace time ends the steps first.
            scontrol show job "$SLURM_JOB_ID" | grep -q 'PreemptTime=[0-9]' && requeue=preempted
            kill -TERM $learner
        fi
    fi
    sleep 0.2
done
wait $learner
status=$?
[ -z "$actors" ] || kill $actors 2>/dev/null

if [ -n "$requeue" ] && [ $status = 0 ] && ! grep -qs '^finished = true' "$out/join.toml"; then
    if [ $requeue = preempted ] || [ "$(updates)" -gt "$before" ]; then
        deserted=0
        scontrol requeue "$SLURM_JOB_ID"
    else
        echo "the job made no update before its time ran out, so it is not requeued; give it a longer --time" >&2
        status=1
    fi
fi
exit $((status ? status : deserted > 0))
