#!/usr/bin/env bash
# tool.sh TOOL DATA: `nunacoll topo` and `nunacoll probe`, as a user runs them on the host.
set -euo pipefail
tool=$1 data=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export NUNACOLL_BACKEND=host

# expect STATUS PATTERN ARGUMENTS...
expect() {
    local wanted=$1 pattern=$2 status=0
    shift 2
    "$tool" "$@" >output 2>&1 || status=$?
    if [ "$status" -ne "$wanted" ] || ! grep -Eq -- "$pattern" output; then
        echo "nunacoll $*: wanted status $wanted and /$pattern/, got status $status and:"
        cat output
        exit 1
    fi
}

expect 0 '"gpus": 0,' topo --json
expect 0 '"nvlink_pairs": 16,' topo dgx1-v100 --json
expect 0 '"nvswitch": "yes",' topo --json "$data/nccl.xml"
expect 0 '2 pairs over direct NVLink' topo - <"$data/smi.txt"
expect 0 '2 \+ 4 SMs, near 140 ns, far 240 ns' topo "$data/version-1.json"
expect 0 '3 GPUs' topo "$data/hwloc.xml" --output converted.json
expect 0 '"nvlink_pairs": 1,' topo converted.json --json

cp "$data/smi.txt" 'a"b\.txt'
expect 0 '"name": "a\\"b\\\\.txt"' topo --json 'a"b\.txt'
head -c 300 "$data/hwloc.xml" >cut.xml
expect 1 'cut.xml: truncated' topo cut.xml
expect 1 'the presets are' topo h1000
expect 2 'usage' topo --jason
expect 2 'one file' topo a b
expect 0 'usage' probe --help
expect 2 'use --output' probe m.json

# Two cores are enough, whatever the size of the machine.
cpus=$(taskset -pc $$ | sed 's/.*: //' | tr , '\n' |
    while IFS=- read -r first last; do seq "$first" "${last:-$first}"; done | sed -n 1,2p)
taskset -pc "$(paste -sd, <<<"$cpus")" $$ >/dev/null
expect 0 'Saved nunacoll-machine.json' probe
expect 0 '1 core,|[1-9][0-9]* ns from core to core' topo nunacoll-machine.json
sed -i '1a "tuning": {"l2_hints": "lost"},' nunacoll-machine.json
expect 0 'L2 hints lost' probe
expect 1 'cannot write missing/m.json' probe -o missing/m.json
