#!/bin/bash
# Tests the local backend in a QEMU guest that has cgroup v2 and systemd. Needs root, debootstrap,
# e2fsprogs and qemu-system-x86. It uses KVM if it can, and is slow without. The guest has no network.
#   guest.sh test [ARGUMENT...]    the arguments go to each suite, such as a filter
#   guest.sh image                 only builds the guest, which is kept in ${XDG_CACHE_HOME:-~/.cache}/tidepool
# TIDEPOOL_TEST_ACCEL=tcg emulates where KVM cannot run a stock kernel, as in some virtual machines.
# TIDEPOOL_TEST_BINARY names another server, such as a release build, which emulation needs.
#
# In the guest, leases must outlive a restart of deploy/systemd's unit; then the conformance and sandbox
# suites run as root, and in the login session of a user for whom nobody has set anything up.
set -euo pipefail
script=$(realpath "$0")
suite=bookworm
packages=linux-image-cloud-amd64,systemd-sysv,udev,dbus,dbus-user-session,libpam-systemd,uidmap,slirp4netns,curl,gcc,libc6-dev,python3
image=${XDG_CACHE_HOME:-$HOME/.cache}/tidepool/guest-$(echo "$suite $packages" | sha256sum | cut -c-12)

build_image() {
  cd "$work"
  local mirror
  # shellcheck disable=SC2016  # apt expands it
  mirror=$(apt-get indextargets --format '$(REPO_URI)' "Release: $suite" 2>/dev/null | sed -n 1p) || true
  unshare --mount debootstrap --variant=minbase --include=$packages $suite root ${mirror:+"$mirror"} >log 2>&1 ||
    { tail log; exit 1; }
  chroot root useradd --create-home --shell /bin/bash ada
  printf '/dev/vda / ext4 defaults\n/dev/vdb /mnt ext4 ro\n' >root/etc/fstab
  cat >root/etc/systemd/system/tests.service <<UNIT
[Unit]
After=multi-user.target
SuccessAction=poweroff-force
FailureAction=poweroff-force
[Service]
ExecStart=/mnt/guest.sh inside
Environment=HOME=/root
StandardOutput=file:/dev/ttyS0
TasksMax=infinity
UNIT
  chroot root systemctl --quiet add-wants graphical.target tests.service
  chroot root systemctl --quiet mask serial-getty@ttyS0.service
  rm -rf root/var/cache/apt/archives/*.deb "$image.part"
  mkdir -p "$image.part"
  cp root/boot/vmlinuz-* "$image.part/kernel"
  cp root/boot/initrd.img-* "$image.part/initrd"
  mke2fs -q -t ext4 -d root "$image.part/root" 4G
  mv "$image.part" "$image"
}

run_guest() {
  cd "$(dirname "$script")/../.."
  mkdir -m 755 "$work/files"
  tests/engines/programs.sh "$work/files" conformance sandbox
  cp "$script" deploy/systemd/tidepool.service "$work/files"
  if (($#)); then printf '%s\n' "$@"; fi >"$work/files/arguments"
  mke2fs -q -t ext4 -d "$work/files" "$work/disk" 2G
  qemu-system-x86_64 -accel "${TIDEPOOL_TEST_ACCEL:-kvm}" -accel tcg -smp 2 -m 6G \
    -nic none -display none -serial stdio -no-reboot \
    -kernel "$image/kernel" -initrd "$image/initrd" \
    -append 'root=/dev/vda console=ttyS0 quiet panic=-1 systemd.default_timeout_start_sec=600' \
    -drive "file=$image/root,format=raw,if=virtio,snapshot=on" -drive "file=$work/disk,format=raw,if=virtio,readonly=on" \
    </dev/null | tee "$work/console"
  grep -q '^guest: all passed' "$work/console"
}

# The rest runs in the guest.

api() { # METHOD PATH [BODY]
  curl --silent --show-error --fail-with-body --retry 60 --retry-delay 2 --retry-connrefused -X "$1" \
    -H "Poseidon-Token: $(cat /var/lib/tidepool/token)" "http://127.0.0.1:7200/api/v1$2" ${3:+--data "$3"}
}

lease_outlives_the_unit() {
  local runner
  cp /mnt/tidepool.service /etc/systemd/system/
  systemctl daemon-reload
  systemctl start tidepool
  api GET /ready
  api PUT /execution-environments/1 \
    '{"image":"host","prewarmingPoolSize":1,"cpuLimit":20,"memoryLimit":64,"networkAccess":false,"exposedPorts":[]}'
  runner=$(api POST /runners '{"executionEnvironmentId":1}' | sed 's/.*"runnerId":"\([^"]*\)".*/\1/')
  api PATCH "/runners/$runner/files" "{\"copy\":[{\"path\":\"note\",\"content\":\"$(printf kept | base64)\"}]}"
  systemctl restart tidepool
  [ "$(api GET "/runners/$runner/files/raw?path=note")" = kept ]
  systemctl kill --kill-whom=main --signal=KILL tidepool
  systemctl restart tidepool
  [ "$(api GET "/runners/$runner/files/raw?path=note")" = kept ]
  api DELETE /execution-environments/1
  systemctl stop tidepool
  [ -z "$(find /sys/fs/cgroup -name 'tidepool-*')" ]
}

inside() {
  local arguments name status=0
  mapfile -t arguments </mnt/arguments
  install /mnt/tidepool /usr/local/bin/
  echo "guest: $(uname -r), $(systemctl --version | sed -n 1p), $(stat -f -c %T /sys/fs/cgroup)"
  step() {
    echo "guest: $1"
    "${@:2}" || { status=1 && echo "guest: FAILED: $1"; }
  }
  # shellcheck disable=SC2317  # `step` calls it
  as_user() { systemd-run --quiet --pipe --wait --uid=ada --property=PAMName=login --working-directory=/tmp "$@" </dev/null; }
  step "doctor as root" tidepool doctor
  step "doctor as a user" as_user tidepool doctor
  step "a lease outlives the unit" "$script" unit
  for name in conformance sandbox; do
    step "$name as a user" as_user env TIDEPOOL_TEST_BINARY=/usr/local/bin/tidepool "/mnt/$name" "${arguments[@]}"
    step "$name as root" env TIDEPOOL_TEST_BINARY=/usr/local/bin/tidepool "/mnt/$name" "${arguments[@]}"
  done
  if ((status)); then journalctl --no-pager --lines 30 --unit tidepool; else echo "guest: all passed"; fi
}

case ${1:-} in
test | image)
  work=$(mktemp -d /var/tmp/tidepool-guest.XXXXXX)
  trap 'rm -rf --one-file-system "$work"' EXIT
  [ -e "$image" ] || (build_image)
  [ "$1" = image ] || run_guest "${@:2}"
  ;;
inside) inside 2>&1 | cat ;;
unit) lease_outlives_the_unit ;;
*) echo "usage: guest.sh test [ARGUMENT...], or guest.sh image" >&2 && exit 2 ;;
esac
