/* The files through which the loader reaches the shim, and the shim the real NCCL. */
#ifndef NUNA_SHIM_NAMES_H
#define NUNA_SHIM_NAMES_H

#define NUNA_SHIM_FILE "libnccl.so.2"

/* Beside the shim. It is empty, and names the link as an auxiliary library: so a missing link stops
 * no program from starting. */
#define NUNA_SHIM_HELPER_FILE "libnunacoll-shim-helper.so"

/* A link to the real NCCL, beside the helper or on the library path. */
#define NUNA_SHIM_LINK_FILE "libnunacoll-nccl.so"

/* Only the shim has this symbol, which tells it from a real NCCL. */
#define NUNA_SHIM_MARK "nunacoll_shim_version"

#endif
