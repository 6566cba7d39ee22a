#!/bin/sh
# namespaces.sh MPIRUN PROGRAM: runs PROGRAM under Open MPI on three hosts, which are network
# namespaces. They and their switch exist only inside a namespace of this script's own.
set -eu
self=$(readlink -f "$0")

skip() {
    echo "skipped: $1"
    exit 77
}

add_host() {
    ip netns add "$1"
    ip link add "port$2" type veth peer name eth0 netns "$1"
    ip link set "port$2" master switch up
    ip -n "$1" address add "$1/24" dev eth0
    ip -n "$1" link set eth0 up
    ip -n "$1" link set lo up
}

# Stands in for ssh: NUNA_ROLE=agent namespaces.sh HOST COMMAND...
if [ "${NUNA_ROLE:-}" = agent ]; then
    host=$1
    shift
    exec ip netns exec "$host" unshare --uts sh -c "hostname host-${host##*.}; $*"
fi

if [ "${NUNA_ROLE:-}" != switch ]; then
    "$1" --version 2>&1 | grep -q 'Open MPI\|OpenRTE' || skip "this needs Open MPI's mpirun"
    command -v ip >/dev/null || skip "this needs iproute2"
    for as_root in "" --map-root-user; do
        if unshare $as_root --net --mount --uts true 2>/dev/null; then
            NUNA_ROLE=switch exec unshare $as_root --net --mount --uts "$self" "$@"
        fi
    done
    skip "no privilege to make network namespaces"
fi

mount -t tmpfs none /run || skip "no privilege to name network namespaces"
ip link add switch type bridge || skip "this kernel has no bridges"
ip link add probe type veth peer name probe-peer || skip "this kernel has no veth pairs"
hostname localhost
ip link set lo up
ip address add 192.0.2.1/24 dev switch
ip link set switch up
for number in 2 3 4; do
    add_host "192.0.2.$number" "$number"
done

export NUNA_ROLE=agent
launch() {
    timeout 250 "$mpirun" --allow-run-as-root --oversubscribe --bind-to none \
        --mca plm_rsh_agent "$self" --mca plm_rsh_no_tree_spawn 1 --mca pml ob1 \
        --mca btl tcp,self --mca btl_tcp_if_include 192.0.2.0/24 \
        --mca oob_tcp_if_include 192.0.2.0/24 --mca mpi_yield_when_idle 1 "$@"
}
mpirun=$1
launch --host 192.0.2.2:3,192.0.2.3:1,192.0.2.4:2 -n 6 "$2" aaabcc
launch --host 192.0.2.2:2,192.0.2.3:2 --map-by node -n 4 "$2" abab
