#!/usr/bin/env bash
# Runs a command beside a one-node Slurm on loopback, which it starts and stops.
# Needs root, and Debian's slurm-wlm and munge. All of its state is in a temporary folder.
set -euo pipefail
for program in slurmctld slurmd munged; do
  command -v $program >/dev/null || { echo "$program is missing: apt-get install slurm-wlm munge" >&2; exit 1; }
done

folder=$(mktemp -d)
chmod 755 "$folder"
export SLURM_CONF=$folder/slurm.conf MTL_SED_TEST_SLURM=1
daemons=()
stop() {
  timeout 10 scancel --user="$(id -un)" || true
  for _ in $(seq 30); do [ -n "$(timeout 5 squeue --noheader)" ] && sleep 1 || break; done
  kill "${daemons[@]}" || true
  wait
  rm -rf "$folder"
}
trap stop EXIT

# The node claims more than it has, and two devices stand in for GPUs, so that the presets run as they are.
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmctldPort=16817
SlurmdPort=16818
SlurmUser=$(id -un)
AuthInfo=socket=$folder/munge.socket,cred_expire=10
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SchedulerParameters=sched_interval=2,bf_interval=2
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
GresTypes=gpu
NodeName=node NodeHostname=$(hostname -s) NodeAddr=127.0.0.1 CPUs=8 RealMemory=65536 Gres=gpu:2
PartitionName=usual Nodes=node Default=YES PriorityTier=1
PartitionName=urgent Nodes=node PriorityTier=2
CONF
printf 'Name=gpu File=/dev/%s\n' zero full >"$folder/gres.conf"
mkdir "$folder/state" "$folder/spool"
mungekey --create --keyfile="$folder/munge.key"

munged --foreground --force --socket="$folder/munge.socket" --key-file="$folder/munge.key" \
  --pid-file="$folder/munge.pid" --seed-file="$folder/munge.seed" &>"$folder/munged.log" &
daemons+=($!)
timeout 10 sh -c "until [ -S $folder/munge.socket ]; do sleep 0.1; done"
slurmctld -D &>"$folder/slurmctld.log" &
daemons+=($!)
slurmd -D -N node &>"$folder/slurmd.log" &
daemons+=($!)
timeout 60 sh -c 'until sinfo --noheader 2>/dev/null | grep -q "idle "; do sleep 0.5; done' || { tail "$folder"/*.log; exit 1; }

MASTER_ADDR=127.0.0.1 "$@" # the node's name is not in DNS
