#!/usr/bin/env bash
# Usage (root): with-slurm.sh COMMAND...
# Runs COMMAND against a throw-away cluster of four nodes, in a network namespace that has only `lo`.
set -euo pipefail
if [[ -z ${IN_TESTBED:-} ]]; then IN_TESTBED=1 exec unshare --net "$0" "$@"; fi
ip link set lo up
ip addr add 127.0.0.2/8 dev lo # Slurm resolves nothing while 127.0.0.1 is the only address

home=$(mktemp -d -t slurm.XXXXXX)
chmod 755 "$home"
export SLURM_CONF=$home/slurm.conf ACCELBENCH_SLURM_TESTBED=$home
daemons=()
stop() {
  timeout 5 scancel --user=root 2>/dev/null || true
  for _ in {1..25}; do
    [[ -n $(timeout 2 squeue --noheader 2>/dev/null) ]] || break
    sleep 0.2
  done
  kill -KILL "${daemons[@]}" 2>/dev/null || true
  rm -rf "$home"
}
trap stop EXIT

mkdir "$home/state"
mungekey --create --keyfile="$home/munge.key"
munged --foreground --socket="$home/munge.sock" --key-file="$home/munge.key" \
  --pid-file="$home/munged.pid" --seed-file="$home/seed" >"$home/munged.out" 2>&1 &
daemons+=($!)
cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=16817
SlurmUser=root
AuthInfo=socket=$home/munge.sock
StateSaveLocation=$home/state
SlurmctldPidFile=$home/slurmctld.pid
SlurmdSpoolDir=$home/%n/spool
SlurmdPidFile=$home/%n/pid
TmpFS=$home/%n/tmp
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
PartitionName=debug Nodes=ALL Default=YES State=UP
END
for i in 1 2 3 4; do
  mkdir -p "$home/n$i"/{spool,tmp}
  echo "NodeName=n$i NodeHostname=n$i NodeAddr=127.0.0.1 Port=$((17000 + i)) CPUs=4" >>"$SLURM_CONF"
done
until [[ -S $home/munge.sock ]]; do
  kill -0 "${daemons[0]}"
  sleep 0.1
done
slurmctld -D -i >"$home/slurmctld.out" 2>&1 &
daemons+=($!)
for i in 1 2 3 4; do
  unshare --uts sh -c "hostname n$i; exec slurmd -D -N n$i" >"$home/n$i.out" 2>&1 &
  daemons+=($!)
done
until [[ $(timeout 2 sinfo --noheader --Node --states=idle 2>/dev/null | wc -l) == 4 ]]; do
  ((SECONDS < 90)) || { tail -n 8 "$home"/*.out >&2 && exit 1; }
  sleep 0.3
done

# Open MPI leaves `lo` out by default, and spins on cores that the nodes have to share.
export OMPI_MCA_btl=self,tcp OMPI_MCA_pml=ob1 OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_mpi_yield_when_idle=1
disown -a
"$@"
