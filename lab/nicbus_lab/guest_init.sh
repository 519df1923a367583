#!/bin/busybox sh
# The guest's first process. The root is the host's, read-only, under the unpacked packages
# and a tmpfs. Only the shared folder, at the same path as on the host, is written through.
# shellcheck shell=dash
/bin/busybox --install -s /bin
set -e
while read -r module; do insmod "/mod/$module"; done </modules
mkdir -p /host /packages /kernel /job /rw /new
options=trans=virtio,version=9p2000.L,msize=512000
for tag in host packages kernel; do mount -t 9p -o "$options,ro,cache=loose" $tag /$tag; done
mount -t 9p -o $options shared /job
mount -t tmpfs tmpfs /rw
mkdir /rw/upper /rw/work
mount -t overlay -o lowerdir=/kernel:/packages:/host,upperdir=/rw/upper,workdir=/rw/work overlay /new
cd /new
mount -t proc proc proc
mount -t sysfs sysfs sys
mount -t devtmpfs dev dev
mkdir -p dev/shm dev/pts
mount -t tmpfs tmpfs dev/shm
mount -t devpts devpts dev/pts
ln -s /proc/self/fd dev/fd
for pair in 0:in 1:out 2:err; do ln -s "/proc/self/fd/${pair%:*}" "dev/std${pair#*:}"; done
mount -t tmpfs -o mode=755 tmpfs run
shared=$(cat /job/.path)
mkdir -p "/new$shared"
mount --move /job "/new$shared"
hostname guest
ip link set lo up
exec switch_root /new /bin/sh "$shared/.start"
