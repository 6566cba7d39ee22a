#include "common/floorplan.h"

enum { NEAR_CYCLES = 260, CROSSING_CYCLES = 180, LINK_CYCLES = 1700, SM_SPREAD_CYCLES = 24 };

static void shuffle_sms(struct vgpu_chip *chip, uint64_t *random)
{
    for (int i = chip->sm_count - 1; i > 0; i--) {
        int j = (int)vgpu_random_below(random, i + 1);
        struct vgpu_sm other = chip->sms[j];
        chip->sms[j] = chip->sms[i];
        chip->sms[i] = other;
    }
}

/* SMs come in pairs that share a side. Sides are uneven, and fused-off pairs leave gaps in ids. */
static void lay_out_sides(struct vgpu_chip *chip, uint64_t *random)
{
    static const uint64_t masks[] = {0xb3000, 0x1ef000, 0x5d000, 0x16a000};
    uint32_t first_mask = vgpu_random_below(random, COUNT_OF(masks));
    chip->side_masks[0] = masks[first_mask];
    chip->side_masks[1] = masks[(first_mask + 1) % COUNT_OF(masks)];
    chip->io_side = (int)vgpu_random_below(random, chip->sides);

    int pairs = (chip->sm_count + 1) / 2, side_of_pair[VGPU_MAX_SMS / 2] = {0};
    int larger = (int)vgpu_random_below(random, chip->sides);
    int surplus = pairs > chip->sides ? 1 + (int)vgpu_random_below(random, pairs / 8 + 1) : 0;
    for (int pair = 0; pair < pairs; pair++) {
        int other = (int)vgpu_random_below(random, pair + 1);
        side_of_pair[pair] = side_of_pair[other];
        side_of_pair[other] = pair < surplus ? larger : pair % chip->sides;
    }
    int id = 0;
    for (int i = 0; i < chip->sm_count; i++) {
        if (i % 2 == 0 && (i == pairs / 2 * 2 || vgpu_random_below(random, 12) == 0))
            id += 2;
        chip->sms[i] = (struct vgpu_sm){id++, side_of_pair[i / 2],
                                        (int)vgpu_random_below(random, SM_SPREAD_CYCLES)};
    }
    chip->sm_id_limit = id;
}

const struct vgpu_chip *vgpu_chip(int gpu)
{
    static struct vgpu_chip chips[VGPU_MAX_GPUS];
    struct vgpu_chip *chip = &chips[gpu];
    if (chip->sides)
        return chip;
    uint64_t plan = vgpu_config.floorplan;
    uint64_t random = vgpu_hash(vgpu_config.seed, gpu);
    chip->sides = plan == PLAN_UNIFORM ? 1 : plan == PLAN_QUAD ? 4 : 2;
    chip->sm_count = chip->sm_id_limit = (int)vgpu_config.sms[gpu];
    for (int i = 0; i < chip->sm_count; i++)
        chip->sms[i].id = i;
    if (chip->sides > 1)
        lay_out_sides(chip, &random);
    shuffle_sms(chip, &random);
    return chip;
}

/* Each bit of the side is a parity of address bits. Those above the page are unknown to programs,
 * so they are drawn for each page. */
int vgpu_side_of(struct vgpu_place place)
{
    const struct vgpu_chip *chip = vgpu_chip(place.gpu);
    uint64_t side = vgpu_hash(place.frame, place.offset / VGPU_PAGE_BYTES);
    for (int bit = 0; bit < 2; bit++)
        side ^= (uint64_t)__builtin_parityll(place.offset & chip->side_masks[bit]) << bit;
    return (int)(side % chip->sides);
}

/* Four sides form a square. */
static int crossings_between(int a, int b)
{
    return __builtin_popcount(a ^ b);
}

/* Port n of the sender leads to port n of the receiver. A hashed chip picks the port from the
 * address, and has three in four on its I/O side. A steerable one has ports on every side, and
 * leaves by the SM's own. The quad has them all on its I/O side. */
static int remote_crossings(int gpu, const struct vgpu_sm *sm, struct vgpu_place place, int side)
{
    if (vgpu_config.floorplan == PLAN_STEERABLE)
        return crossings_between(sm->side, side);
    bool other_side = vgpu_config.floorplan == PLAN_HASHED &&
                      vgpu_hash(~place.frame, place.offset / VGPU_SIDE_BYTES) % 4 == 0;
    return crossings_between(sm->side, vgpu_chip(gpu)->io_side ^ other_side) +
           crossings_between(vgpu_chip(place.gpu)->io_side ^ other_side, side);
}

struct vgpu_route vgpu_route(int gpu, const struct vgpu_sm *sm, struct vgpu_place place)
{
    struct vgpu_route route = {.memory_side = vgpu_side_of(place)};
    bool local = gpu == place.gpu;
    route.crossings = local ? crossings_between(sm->side, route.memory_side)
                            : remote_crossings(gpu, sm, place, route.memory_side);
    route.cycles = NEAR_CYCLES + sm->offset_cycles + route.crossings * CROSSING_CYCLES +
                   (local ? 0 : LINK_CYCLES);
    return route;
}
