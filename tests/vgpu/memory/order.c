#include "memory/order.h"

enum { LINE = 16, BUFFER_LINES = 16384, PAST_LINES = 32768, WHOLE_GPU = 0 };

struct waiting_line {
    _Alignas(LINE) uint8_t value[LINE];
    uint8_t *at;
    uint64_t block; /* who sees it, or WHOLE_GPU */
    uint16_t bytes; /* a mask; 0 for a free line */
    uint16_t piece;
    uint32_t position; /* in `waiting` */
};

/* Both tables are direct-mapped by a key that does not depend on where the host put the memory, so
 * that a schedule replays exactly: see line_key. */
struct buffer {
    struct waiting_line *lines;
    VECTOR(struct waiting_line *) waiting;
    uint64_t acquired_system; /* by any block, which may pass that on at GPU scope */
};

struct past_line {
    uint8_t value[LINE];
    const uint8_t *at;
    uint16_t bytes;
    int gpu;
    bool gpu_has_seen;
    uint64_t blocks_seen;             /* a filter: a false hit only makes a load fresh */
    uint64_t overwritten, first_seen; /* times */
    uint64_t luck;
};

static struct buffer buffers[VGPU_MAX_GPUS];
static struct past_line *past;
static uint64_t now;

/* Numbers the host's pages in order of first use. Their addresses differ from run to run. */
enum { HOST_PAGE = 4096, PAGE_SLOTS = 1 << 16 };
static struct page_key {
    uintptr_t page;
    uint64_t key;
} * page_keys, last_page;
static uint32_t pages_numbered;

static uint64_t line_key(const uint8_t *at)
{
    uintptr_t page = (uintptr_t)at / HOST_PAGE;
    if (page != last_page.page) {
        size_t slot = vgpu_hash(page, 0) % PAGE_SLOTS;
        while (page_keys[slot].page && page_keys[slot].page != page)
            slot = (slot + 1) % PAGE_SLOTS;
        if (!page_keys[slot].page)
            page_keys[slot] = (struct page_key){page, vgpu_hash(pages_numbered++, 0)};
        last_page = page_keys[slot];
    }
    return last_page.key + (uintptr_t)at % HOST_PAGE / LINE;
}

static inline void make_room(struct buffer *buffer)
{
    if (pages_numbered > PAGE_SLOTS / 2)
        vgpu_order_reset();
    if (!past) {
        past = vgpu_zeroed(PAST_LINES * sizeof *past);
        page_keys = vgpu_zeroed(PAGE_SLOTS * sizeof *page_keys);
    }
    if (!buffer->lines)
        buffer->lines = vgpu_zeroed(BUFFER_LINES * sizeof *buffer->lines);
}

static unsigned byte_mask(unsigned first, unsigned bytes)
{
    return ((1U << bytes) - 1) << first;
}

static uint64_t block_bit(uint64_t block)
{
    return UINT64_C(1) << block % 64;
}

static void deliver(int gpu, struct waiting_line *line, unsigned bytes)
{
    struct past_line *old = &past[line_key(line->at) % PAST_LINES];
    *old = (struct past_line){.at = line->at,
                              .bytes = bytes,
                              .gpu = gpu,
                              .gpu_has_seen = line->block == WHOLE_GPU,
                              .blocks_seen = block_bit(line->block),
                              .overwritten = ++now,
                              .first_seen = UINT64_MAX,
                              .luck = vgpu_choose(UINT32_MAX)};
    for (unsigned first = 0; first < LINE; first += line->piece) {
        if (bytes >> first & 1) {
            memcpy(old->value + first, line->at + first, line->piece);
            vgpu_copy_whole(line->at + first, line->value + first, line->piece);
        }
    }
    line->bytes &= ~bytes;
    if (!line->bytes) {
        struct waiting_line *last = buffers[gpu].waiting.at[--buffers[gpu].waiting.count];
        buffers[gpu].waiting.at[last->position = line->position] = last;
    }
}

void vgpu_order_store(const struct vgpu_view *view, uint8_t *at, const uint8_t *value,
                      unsigned bytes, unsigned piece)
{
    struct buffer *buffer = &buffers[view->gpu];
    make_room(buffer);
    unsigned first = (uintptr_t)at % LINE, mask = byte_mask(first, bytes);
    struct waiting_line *line = &buffer->lines[line_key(at) % BUFFER_LINES];
    if (line->bytes && (line->at != at - first || line->block != view->block ||
                        line->piece != piece || line->bytes & mask))
        deliver(view->gpu, line, line->bytes);
    if (!line->bytes) {
        *line = (struct waiting_line){.at = at - first,
                                      .block = view->block,
                                      .piece = piece,
                                      .position = buffer->waiting.count};
        PUSH(buffer->waiting, line);
    }
    line->bytes |= mask;
    memcpy(line->value + first, value, bytes);
}

static bool may_read(const struct vgpu_view *view, const struct past_line *old)
{
    bool own_gpu = old->gpu == view->gpu;
    return old->overwritten > (own_gpu ? view->acquired_gpu : view->acquired_system) &&
           old->first_seen > view->acquired_gpu && !(own_gpu && old->gpu_has_seen) &&
           !(old->blocks_seen & block_bit(view->block));
}

static void overlay(uint8_t *line, const uint8_t *value, unsigned mask)
{
    for (; mask; mask &= mask - 1)
        line[__builtin_ctz(mask)] = value[__builtin_ctz(mask)];
}

bool vgpu_order_may_differ(const struct vgpu_view *view, const uint8_t *at)
{
    make_room(&buffers[view->gpu]);
    at -= (uintptr_t)at % LINE;
    uint64_t key = line_key(at);
    const struct past_line *old = &past[key % PAST_LINES];
    const struct waiting_line *line = &buffers[view->gpu].lines[key % BUFFER_LINES];
    return (old->at == at && (old->first_seen > now || may_read(view, old))) ||
           (line->at == at && line->bytes);
}

bool vgpu_order_load(const struct vgpu_view *view, const uint8_t *at, uint8_t *value,
                     unsigned bytes, unsigned piece, bool strong)
{
    make_room(&buffers[view->gpu]);
    unsigned first = (uintptr_t)at % LINE, mask = byte_mask(first, bytes), stale = 0;
    uint64_t key = line_key(at);
    _Alignas(LINE) uint8_t seen[LINE];
    vgpu_copy_whole(seen + first, at, bytes);

    struct past_line *old = &past[key % PAST_LINES];
    if (old->at == at - first && old->bytes & mask) {
        for (unsigned i = first; i < first + bytes && may_read(view, old); i += piece)
            if (strong ? vgpu_one_in(4) : vgpu_hash(old->luck + i, view->block) % 2)
                stale |= byte_mask(i, piece) & old->bytes;
        overlay(seen, old->value, stale);
        if (stale != (old->bytes & mask)) {
            old->blocks_seen |= block_bit(view->block);
            old->first_seen = MIN(old->first_seen, now + 1);
            now++;
        }
    }
    const struct waiting_line *line = &buffers[view->gpu].lines[key % BUFFER_LINES];
    if (line->at == at - first && (line->block == view->block || line->block == WHOLE_GPU))
        overlay(seen, line->value, line->bytes & mask);
    memcpy(value, seen + first, bytes);
    return stale;
}

void vgpu_order_settle(const struct vgpu_view *view, const uint8_t *at)
{
    make_room(&buffers[view->gpu]);
    at -= (uintptr_t)at % LINE;
    struct waiting_line *line = &buffers[view->gpu].lines[line_key(at) % BUFFER_LINES];
    if (line->bytes && line->at == at)
        deliver(view->gpu, line, line->bytes);
    past[line_key(at) % PAST_LINES].bytes = 0;
}

void vgpu_order_release(const struct vgpu_view *view, enum vgpu_scope scope)
{
    struct buffer *buffer = &buffers[view->gpu];
    for (size_t i = scope == SCOPE_BLOCK ? 0 : buffer->waiting.count; i-- > 0;) {
        struct waiting_line *line = buffer->waiting.at[i];
        if (line->block != view->block && line->block != WHOLE_GPU)
            continue;
        if (scope == SCOPE_SYSTEM)
            deliver(view->gpu, line, line->bytes);
        else
            line->block = WHOLE_GPU;
    }
}

void vgpu_order_acquire(struct vgpu_view *view, enum vgpu_scope scope)
{
    if (scope == SCOPE_BLOCK)
        return;
    if (scope == SCOPE_SYSTEM)
        buffers[view->gpu].acquired_system = now;
    view->acquired_gpu = now;
    view->acquired_system = buffers[view->gpu].acquired_system;
}

bool vgpu_order_deliver_some(void)
{
    if (!pages_numbered)
        return false;
    uint32_t start = vgpu_choose(vgpu_config.gpus);
    for (uint32_t i = 0; i < vgpu_config.gpus; i++) {
        int gpu = (int)((start + i) % vgpu_config.gpus);
        struct buffer *buffer = &buffers[gpu];
        if (!buffer->waiting.count)
            continue;
        for (uint32_t lines = 1 + vgpu_choose(buffer->waiting.count); lines > 0; lines--) {
            struct waiting_line *line = buffer->waiting.at[vgpu_choose(buffer->waiting.count)];
            unsigned piece = byte_mask(vgpu_choose(LINE / line->piece) * line->piece, line->piece);
            deliver(gpu, line, line->bytes & piece && vgpu_one_in(4) ? piece : line->bytes);
        }
        return true;
    }
    return false;
}

void vgpu_order_deliver_all(int gpu)
{
    while (buffers[gpu].waiting.count)
        deliver(gpu, buffers[gpu].waiting.at[0], buffers[gpu].waiting.at[0]->bytes);
}

void vgpu_order_reset(void)
{
    if (!pages_numbered)
        return;
    for (int gpu = 0; gpu < VGPU_MAX_GPUS; gpu++)
        vgpu_order_deliver_all(gpu);
    memset(past, 0, PAST_LINES * sizeof *past);
    memset(page_keys, 0, PAGE_SLOTS * sizeof *page_keys);
    pages_numbered = 0;
    last_page.page = 0;
}
