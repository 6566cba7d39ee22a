/* Copies and memsets. Each is as asynchronous as the driver's documentation allows. */
#include "driver/stream.h"
#include "engine/transfer.h"

enum { TO_DEVICE = 1, FROM_DEVICE = 2, SYNCHRONOUS = 4 };

static bool is_device_memory(uint64_t address)
{
    const struct vgpu_mapping *mapping = vgpu_space_find(address);
    return mapping && mapping->memory;
}

static CUresult copy(struct stream *stream, uint64_t to, uint64_t from, size_t bytes, unsigned kind)
{
    if (!bytes)
        return CUDA_SUCCESS;
    bool pageable_to = !vgpu_space_find(to), pageable_from = !vgpu_space_find(from);
    REQUIRE(pageable_to ? to && !(kind & TO_DEVICE)
                        : transfer_reaches(stream->gpu, to, bytes, ACCESS_WRITE),
            INVALID_VALUE);
    REQUIRE(pageable_from ? from && !(kind & FROM_DEVICE)
                          : transfer_reaches(stream->gpu, from, bytes, ACCESS_READ),
            INVALID_VALUE);
    struct command command = {
        COPY,
        .memory = {to, from, bytes, pageable_to * PAGEABLE_TO | pageable_from * PAGEABLE_FROM}};
    if (stream->capture)
        return stream_submit(stream, command, ENDED);

    /* A copy from pageable memory returns once it is staged, and one between devices at once. */
    bool staged = pageable_from && is_device_memory(to);
    bool waits = pageable_to || (kind & SYNCHRONOUS && !staged &&
                                 !(is_device_memory(to) && is_device_memory(from)));
    if (staged && kind & SYNCHRONOUS)
        TRY(stream_synchronize(stream, FOREVER));
    if (pageable_from && !waits) {
        command.data = vgpu_duplicate((const void *)from, bytes);
        command.data_bytes = bytes;
    }
    TRY(stream_submit(stream, command, ENDED));
    return waits ? stream_synchronize(stream, FOREVER) : CUDA_SUCCESS;
}

#define DEFINE_COPY(name, to_type, from_type, kind)                                                \
    CUresult name(to_type to, from_type from, size_t bytes)                                        \
    {                                                                                              \
        ENTER_STREAM(NULL);                                                                        \
        return copy(stream, (uint64_t)to, (uint64_t)from, bytes, (kind) | SYNCHRONOUS);            \
    }

#define DEFINE_ASYNC_COPY(name, to_type, from_type, kind)                                          \
    CUresult name(to_type to, from_type from, size_t bytes, CUstream handle)                       \
    {                                                                                              \
        ENTER_STREAM(handle);                                                                      \
        TRY(context_status(current_gpu()));                                                        \
        return copy(stream, (uint64_t)to, (uint64_t)from, bytes, kind);                            \
    }

DEFINE_COPY(cuMemcpy, CUdeviceptr, CUdeviceptr, 0)
DEFINE_COPY(cuMemcpyHtoD, CUdeviceptr, const void *, TO_DEVICE)
DEFINE_COPY(cuMemcpyDtoH, void *, CUdeviceptr, FROM_DEVICE)
DEFINE_COPY(cuMemcpyDtoD, CUdeviceptr, CUdeviceptr, TO_DEVICE | FROM_DEVICE)
DEFINE_ASYNC_COPY(cuMemcpyAsync, CUdeviceptr, CUdeviceptr, 0)
DEFINE_ASYNC_COPY(cuMemcpyHtoDAsync, CUdeviceptr, const void *, TO_DEVICE)
DEFINE_ASYNC_COPY(cuMemcpyDtoHAsync, void *, CUdeviceptr, FROM_DEVICE)
DEFINE_ASYNC_COPY(cuMemcpyDtoDAsync, CUdeviceptr, CUdeviceptr, TO_DEVICE | FROM_DEVICE)

static CUresult fill(struct stream *stream, uint64_t to, uint32_t pattern, size_t count,
                     size_t width)
{
    TRY(context_status(current_gpu()));
    REQUIRE(to % width == 0 && count <= SIZE_MAX / width &&
                transfer_reaches(stream->gpu, to, count * width, ACCESS_WRITE),
            INVALID_VALUE);
    for (size_t bits = 8 * width; bits < 32; bits *= 2)
        pattern |= pattern << bits;
    return stream_submit(stream, (struct command){FILL, .memory = {to, 0, count * width, pattern}},
                         ENDED);
}

#define DEFINE_FILLS(name, async_name, type)                                                       \
    CUresult name(CUdeviceptr to, type value, size_t count)                                        \
    {                                                                                              \
        ENTER_STREAM(NULL);                                                                        \
        TRY(fill(stream, to, value, count, sizeof value));                                         \
        return count && !is_device_memory(to) ? stream_synchronize(stream, FOREVER)                \
                                              : CUDA_SUCCESS;                                      \
    }                                                                                              \
    CUresult async_name(CUdeviceptr to, type value, size_t count, CUstream handle)                 \
    {                                                                                              \
        ENTER_STREAM(handle);                                                                      \
        return fill(stream, to, value, count, sizeof value);                                       \
    }

DEFINE_FILLS(cuMemsetD8, cuMemsetD8Async, unsigned char)
DEFINE_FILLS(cuMemsetD16, cuMemsetD16Async, unsigned short)
DEFINE_FILLS(cuMemsetD32, cuMemsetD32Async, unsigned)
