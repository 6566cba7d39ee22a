#include "engine/deadlock.h"

#include <stdio.h>

#include "engine/gpu.h"

enum { BLOCKS_SHOWN = 4 };

static void describe_memory(uint64_t address, char *text, size_t size)
{
    const struct vgpu_mapping *mapping = vgpu_space_find(address);
    if (mapping && mapping->memory)
        snprintf(text, size, "byte %lu of %lu on GPU %d", address - mapping->address,
                 mapping->bytes, mapping->memory->header->gpu);
    else
        snprintf(text, size, mapping ? "host memory" : "shared memory");
}

static void report_spinning(const struct warp *warp)
{
    const struct path *path = warp->paths;
    while (path->state != PATH_SPINNING)
        path++;
    if (path->next->flow == FLOW_GRID_WAIT) {
        vgpu_report("      warp %u waits for the kernel before it", warp->index);
        return;
    }
    if (!warp->watch_count)
        vgpu_report("      warp %u spins", warp->index);
    for (unsigned i = 0; i < MIN(warp->watch_count, 2); i++) {
        const struct watch *watch = &warp->watches[i];
        char quoted[120], memory[80];
        ptx_quote(watch->by->source, quoted, sizeof quoted);
        describe_memory(watch->address, memory, sizeof memory);
        vgpu_report("      warp %u polls %#lx (%s), which holds %#x, with `%s`", warp->index,
                    watch->address, memory, *watch->at, quoted);
    }
}

static void report_block(const struct block *block)
{
    vgpu_report("    block %lu on SM %d: %d warps spin, %d wait at a barrier", block->index,
                block->sm->id, __builtin_popcount(block->spinning),
                __builtin_popcount(block->live & ~block->spinning));
    if (block->spinning)
        report_spinning(block->warps[__builtin_ctz(block->spinning)]);
}

static void report_kernel(const struct gpu *gpu, const struct work *work)
{
    const struct grid *grid = &work->command.kernel;
    vgpu_report("  GPU %d, %s: %lu blocks have ended, %lu are resident, %lu wait for room",
                grid->gpu, grid->name, work->blocks_finished,
                work->blocks_admitted - work->blocks_finished,
                blocks_per_grid(&grid->shape) - work->blocks_admitted);
    for (size_t i = 0, shown = 0; i < gpu->blocks.count && shown < BLOCKS_SHOWN; i++) {
        if (gpu->blocks.at[i]->grid == grid) {
            report_block(gpu->blocks.at[i]);
            shown++;
        }
    }
}

void deadlock_declare(void)
{
    vgpu_report("deadlock: no kernel has got anywhere for %lu s (seed %lu)",
                vgpu_config.deadlock_seconds, vgpu_config.seed);
    for (int index = 0; index < (int)vgpu_config.gpus; index++) {
        const struct gpu *gpu = &vgpu_gpus[index];
        for (size_t i = 0; i < gpu->kernels.count; i++)
            report_kernel(gpu, gpu->kernels.at[i]);
        if (gpu->blocks.count)
            gpu_fail(index, CUDA_ERROR_LAUNCH_TIMEOUT);
    }
}
