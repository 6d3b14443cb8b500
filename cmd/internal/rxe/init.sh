#!/bin/busybox sh
# The guest's first process, until the host's files are in place. The kernel's
# command line sets $agent to the path of the verbatim executable, in base64.
set -e
/bin/busybox --install -s /bin

# Some modules are alternatives for other processors, and refuse to load.
for module in /modules/*; do
	case $module in
	*-dummy.ko) insmod "$module" numdummies=0 || true ;;
	*-ifb.ko) insmod "$module" numifbs=0 || true ;;
	*) insmod "$module" || true ;;
	esac
done

# Writes land in memory, and never reach the host.
mkdir /host /changes /merged
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host
mount -t tmpfs changes /changes
mkdir /changes/upper /changes/work
mount -t overlay -o lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work root /merged

mount -t proc proc /merged/proc
mount -t sysfs sysfs /merged/sys
mount -t devtmpfs devtmpfs /merged/dev
mkdir /merged/dev/pts /merged/dev/shm
mount -t devpts devpts /merged/dev/pts
mount -t tmpfs shm /merged/dev/shm
ln -s /proc/self/fd /merged/dev/fd
ln -s fd/0 /merged/dev/stdin
ln -s fd/1 /merged/dev/stdout
ln -s fd/2 /merged/dev/stderr

exec switch_root /merged "$(echo "$agent" | base64 -d)" rxe guest
