#!/usr/bin/env bash
# Runs a command beside a one-node Slurm that nothing outside can reach or see.
# Needs root, and Debian's slurm-wlm, munge and iproute2.
set -euo pipefail

if [[ -z ${PROBEWORKS_TEST_SLURM:-} ]]; then
    export PROBEWORKS_TEST_SLURM=1
    exec unshare --net --mount bash "$0" "$@"
fi

ip link set dev lo up
ip address add 127.0.1.1/8 dev lo # with 127.0.0.1 alone, names do not resolve

# Private to this mount namespace, so the daemons can use their usual paths.
for folder in /etc/slurm /etc/munge /run/munge /var/lib/munge; do
    mkdir -p "$folder"
    mount -t tmpfs -o mode=755 none "$folder"
done

printf '%s\n' >/etc/slurm/slurm.conf \
    ClusterName=probeworks \
    'SlurmctldHost=localhost(127.0.0.1)' \
    SlurmUser=root \
    CommunicationParameters=NoCtldInAddrAny,NoInAddrAny \
    StateSaveLocation=/etc/slurm/controller SlurmctldPidFile=/etc/slurm/controller.pid \
    SlurmdSpoolDir=/etc/slurm/node SlurmdPidFile=/etc/slurm/node.pid \
    SlurmdParameters=config_overrides \
    ProctrackType=proctrack/linuxproc TaskPlugin=task/none \
    SelectType=select/cons_tres SelectTypeParameters=CR_CPU_Memory \
    SchedulerParameters=batch_sched_delay=0 \
    'NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=12000' \
    'PartitionName=test Nodes=localhost Default=YES'

trap 'kill $(jobs -p); wait' EXIT
mungekey --create
munged --foreground &>/etc/slurm/munge.log &
timeout 20 bash -c 'until munge --no-input &>/dev/null; do sleep 0.2; done'
slurmctld -D &>/etc/slurm/controller.log &
slurmd -D -N localhost &>/etc/slurm/node.log &
timeout 60 bash -c 'until sinfo --noheader 2>/dev/null | grep -q idle; do sleep 0.5; done'

"$@"
