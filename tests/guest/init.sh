#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process: mounts what a server would have, runs the checks and powers off.
export PATH=/bin
/bin/busybox --install -s /bin
mount -t devtmpfs dev /dev
# The first serial port is the kernel's.
exec </dev/null >/dev/ttyS1 2>&1
stty -F /dev/ttyS1 -onlcr

mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t cgroup2 cgroup /sys/fs/cgroup
echo +memory +cpu >/sys/fs/cgroup/cgroup.subtree_control
until [ -b /dev/nvme0n2 ]; do sleep 0.1; done
mount -t ext4 /dev/nvme0n2 /small
chmod 1777 /tmp /var/tmp
echo 'nobody:x:65534:65534::/:/bin/sh' >/etc/passwd

sh /checks.sh "$1" && echo 'all checks passed'
# Setting the port waits until it has sent everything.
stty -F /dev/ttyS1 -onlcr
poweroff -n -f
