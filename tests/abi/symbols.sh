#!/usr/bin/env bash
# symbols.sh LIBRARY HEADER: a line may be added to symbols.txt, but never changed or removed
# without a new SONAME.
here=$(realpath "$(dirname "$0")")
source "$here/../support/cases.sh"
library=$1 header=$2

case_exports_are_the_pinned_ones() {
    nm -D --defined-only "$library" | awk '$2 != "A" { print $3 }' | LC_ALL=C sort >exported
    exits 0 diff "$here/symbols.txt" exported
}

case_the_header_declares_just_those() {
    tr '\n' ' ' <"$header" | grep -oE 'NUNACOLL_API [a-z_ *]+\(' | grep -oE 'nunacoll_[a-z_]+\($' |
        tr -d '(' | LC_ALL=C sort >declared
    exits 0 diff <(cut -d@ -f1 "$here/symbols.txt" | LC_ALL=C sort) declared
}

case_it_loads_without_cuda_nccl_or_mpi() {
    exits 0 readelf -d "$library"
    says 'SONAME.*\[libnunacoll\.so\.0\]'
    never_says 'NEEDED.*(cuda|nccl|nvidia|mpi|stdc\+\+|xml)'
}

run_cases
