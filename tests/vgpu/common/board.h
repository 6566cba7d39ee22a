/* The GPUs' identities and the links between them. A GPU is named by its place in the machine,
 * whatever CUDA_VISIBLE_DEVICES says. */
#ifndef VGPU_COMMON_BOARD_H
#define VGPU_COMMON_BOARD_H

#include "common/config.h"

enum { VGPU_UUID_TEXT = 41 };
#define VGPU_MEMORY_BYTES (UINT64_C(16) << 30)

void vgpu_gpu_name(char *name, size_t size);
void vgpu_gpu_uuid(int gpu, unsigned char uuid[static 16]);
void vgpu_gpu_uuid_text(int gpu, char text[static VGPU_UUID_TEXT]);
int vgpu_gpu_bus(int gpu);

/* The GPU with a bus id such as 0000:18:00.0, or -1. */
int vgpu_gpu_at_bus_id(const char *text);

/* NVLinks that join two GPUs directly. */
int vgpu_direct_links(int a, int b);
bool vgpu_can_reach(int from, int to);
bool vgpu_has_multicast(void);

#endif
