#ifndef VGPU_ENGINE_DEADLOCK_H
#define VGPU_ENGINE_DEADLOCK_H

/* Says who waits on what, and fails every GPU that has blocks. */
void deadlock_declare(void);

#endif
