#!/bin/bash
# One Slurm node with two stand-in GPUs, behind an sshd. common.sh tells the usage. Further verbs:
#   slurm.sh inside DIR CMD...        run CMD as root on the node
#   slurm.sh cut DIR, reconnect DIR   end every SSH connection and refuse new ones; take them again
# The SSH destination `login` is the account `course`, and `plain` is one without subordinate ids.
# Both exist only inside. Needs root, and Debian's slurmctld, slurmd, slurm-client, munge,
# openssh-server, uidmap, iproute2, procps and busybox-static.
# shellcheck source=tests/engines/common.sh
. "$(dirname "$0")/common.sh"
export TIDEPOOL_TEST_IMAGE=host TIDEPOOL_SLURM_HOST=login TIDEPOOL_SLURM_SSH_CONFIG=$dir/ssh_config
cgroups=(slurm slurm_node1)
verbs=(inside cut reconnect)

make_accounts() {
  { cat /etc/passwd; echo "course:*:4242:4242::$dir/course:/bin/bash"; echo "plain:*:4243:4243::$dir/plain:/bin/sh"; } >passwd
  { cat /etc/group; echo course:x:4242:; echo plain:x:4243:; } >group
  echo course:500000:65536 | tee subuid >subgid
  echo "127.0.0.1 localhost node1" >hosts
  for file in passwd group subuid subgid hosts; do mount --bind $file /etc/$file; done
  for account in course plain; do
    install -d -m 700 -o $account -g $account $account
    echo "the key of $account" | install -m 600 -o $account /dev/stdin $account/secret
  done
}

# The stand-ins are /dev/zero and /dev/full under NVIDIA's names, in a /dev of the node's own.
make_gpus() {
  mkdir dev driver
  mount -t tmpfs -o mode=755 tmpfs dev
  cp -a /dev/{null,zero,full,random,urandom,tty,fd,stdin,stdout,stderr} dev
  mkdir dev/pts dev/shm
  mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
  ln -s pts/ptmx dev/ptmx
  mknod -m 666 dev/nvidia0 c 1 5
  mknod -m 666 dev/nvidia1 c 1 7
  mknod -m 666 dev/nvidiactl c 1 3
  mount --rbind dev /dev
  echo "a stand-in driver" >driver/libcuda.so.1.0
  ln -s libcuda.so.1.0 driver/libcuda.so.1
  echo "not of the driver" >driver/libother.so
}

configure_slurm() {
  mkdir etc state spool
  mount --bind etc /etc/slurm
  # The node claims more than the machine has, since runners are mostly idle.
  cat >etc/slurm.conf <<CONF
ClusterName=test
SlurmctldHost=node1(127.0.0.1)
SlurmUser=root
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool
MpiDefault=none
MessageTimeout=30
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_min_interval=100000,sched_interval=1
DefMemPerCPU=128
ReturnToService=2
SlurmdParameters=config_overrides
GresTypes=gpu
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
NodeName=node1 NodeAddr=127.0.0.1 CPUs=256 RealMemory=65536 Gres=gpu:2 Features=fast
PartitionName=main Nodes=node1 Default=YES MaxTime=60 State=UP
PartitionName=short Nodes=node1 MaxTime=5 State=UP
PartitionName=urgent Nodes=node1 MaxTime=60 State=UP PriorityTier=2
PartitionName=closed Nodes=node1 MaxTime=60 State=DOWN
CONF
  echo "Name=gpu File=/dev/nvidia[0-1]" >etc/gres.conf
  printf 'ConstrainRAMSpace=yes\nConstrainSwapSpace=yes\n' >etc/cgroup.conf
  if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
    printf 'CgroupPlugin=cgroup/v2\nIgnoreSystemd=yes\n' >>etc/cgroup.conf
  else
    echo CgroupPlugin=cgroup/v1 >>etc/cgroup.conf
  fi
}

configure_ssh() {
  for key in host_key user_key; do ssh-keygen -q -t ed25519 -N '' -f $key; done
  echo "[127.0.0.1]:2222 $(<host_key.pub)" >known_hosts
  cat >sshd_config <<CONF
ListenAddress 127.0.0.1:2222
HostKey $dir/host_key
AuthorizedKeysFile $dir/user_key.pub
AllowUsers course plain
PasswordAuthentication no
StrictModes no
UsePAM no
PidFile $dir/sshd.pid
CONF
  cat >ssh_config <<CONF
Host plain
  User plain
Host login plain
  HostName 127.0.0.1
  Port 2222
  User course
  IdentityFile $dir/user_key
  IdentitiesOnly yes
  IdentityAgent none
  UserKnownHostsFile $dir/known_hosts
CONF
}

node_ready() { [ "$(sinfo --noheader --partition=main --format=%t)" = idle ]; }

boot() {
  hostname node1
  mkdir /run/sshd /run/munge
  make_accounts
  make_gpus
  configure_slurm
  configure_ssh
  (umask 077 && head -c 128 /dev/urandom >munge.key)
  start munge munged -F --force --key-file "$dir/munge.key" --seed-file /run/munge/seed
  start sshd /usr/sbin/sshd -D -e -f "$dir/sshd_config"
  await test -S /run/munge/munge.socket.2
  start slurmctld slurmctld -D
  start slurmd slurmd -D -N node1
  await node_ready
}

inside() { nsenter --target "$(<"$dir/init.pid")" --pid --mount --uts -- "$@"; }

tenant() {
  echo "TIDEPOOL_SLURM_JOB_NAME=$1"
  echo TIDEPOOL_SLURM_POLL_INTERVAL=300ms
  echo "TIDEPOOL_SLURM_GPU_LIBRARIES=$dir/driver"
}

# Prints the id and the runner of each live job of a tenant.
jobs_of() {
  inside squeue --noheader --all --states=pending,configuring,running --format='%j %i %k' |
    awk -v start="$1-" 'index($1, start) == 1 { print $2, $3 }'
}

untenant() {
  local ids
  mapfile -t ids < <(jobs_of "$1" | awk '{ print $1 }')
  if ((${#ids[@]})); then inside scancel --quiet "${ids[@]}"; fi
}

sandboxes() { jobs_of "$1" | awk '{ print $2 }'; }

# Kills the sandbox's first process, as a node's admin might. A job that has none yet is cancelled.
kill_sandbox() {
  local job pid
  job=$(jobs_of "$1" | awk -v runner="$2" '$2 == runner { print $1 }')
  [ -n "$job" ]
  for pid in $(inside scontrol listpids "$job" | awk 'NR > 1 { print $1 }'); do
    if inside grep -qs $'^NSpid:.*\t1$' "/proc/$pid/status"; then
      inside kill -9 "$pid"
      return
    fi
  done
  inside scancel "$job"
}

# The listener is the parent of each connection's processes. It stays, but lets no key in.
cut() {
  local pid
  mv "$dir/user_key.pub" "$dir/user_key.away"
  for pid in $(inside pgrep --parent "$(<"$dir/sshd.pid")"); do
    # shellcheck disable=SC2046 # each id is a word
    inside kill -9 "$pid" $(inside pgrep --parent "$pid") || true
  done
}

reconnect() { if [ -e "$dir/user_key.away" ]; then mv "$dir/user_key.away" "$dir/user_key.pub"; fi; }

main "$@"
