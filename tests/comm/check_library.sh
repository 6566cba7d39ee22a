#!/bin/sh
# check_library.sh LIBRARY HEADER...: the library exports what the headers declare and no more, and
# needs neither CUDA, NCCL nor MPI to load.
set -eu
library=$1
shift
declared=$(cat "$@" | tr '\n' ' ' | grep -o 'NUNACOLL_API [^(;#]*nunacoll_[a-z_]*(' |
    sed 's/.*\(nunacoll_[a-z_]*\)($/\1/' | sort)
exported=$(nm -D --defined-only "$library" | awk '$2 != "A" { print $3 }')
if [ "$declared" != "$(echo "$exported" | sed 's/@@NUNACOLL_.*//' | sort)" ]; then
    echo "declared or exported, but not both:"
    printf '%s\n' "$declared" "$exported" | sed 's/@@.*//' | sort | uniq -u
    exit 1
fi
if echo "$exported" | grep -v '@@NUNACOLL_'; then
    echo "those have no version"
    exit 1
fi
if readelf -d "$library" | grep -iE 'NEEDED.*(cuda|nccl|mpi)'; then
    echo "the library must not link those"
    exit 1
fi
