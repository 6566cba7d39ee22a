/* The machine of a communicator, from what each rank says of its own device. */
#include <string.h>

#include "base/numbers.h"
#include "base/status.h"
#include "topology/build.h"
#include "topology/chip.h"

/* What the driver in the process of `from` says: 1, 0, or NUNA_UNKNOWN if it hides `to`. */
static int can_access(const struct nuna_device *from, const struct nuna_device *to)
{
    for (int i = 0; i < from->peer_count; i++)
        if (memcmp(from->peers[i].uuid, to->uuid, sizeof to->uuid) == 0)
            return from->peers[i].accessible;
    return NUNA_UNKNOWN;
}

static int count_switch_links(const struct nuna_device *device)
{
    int count = 0;
    for (int i = 0; i < device->nvlink_count; i++)
        count += device->nvlinks[i].kind == NUNA_ENDPOINT_SWITCH;
    return count;
}

static int count_direct_links(const struct nuna_device *from, const struct nuna_device *to)
{
    int count = 0;
    for (int i = 0; i < from->nvlink_count && to->bus_id[0]; i++)
        count += from->nvlinks[i].kind == NUNA_ENDPOINT_GPU &&
                 strncmp(from->nvlinks[i].bus_id, to->bus_id, NUNA_BUS_ID_BYTES) == 0;
    return count;
}

static struct nuna_link make_link(enum nuna_link_kind kind, int count)
{
    return (struct nuna_link){.kind = (uint8_t)kind, .count = (uint8_t)count};
}

static struct nuna_link link_gpus(const struct nuna_device *a, const struct nuna_device *b)
{
    int switched = (int)nuna_smaller(count_switch_links(a), count_switch_links(b));
    if (a->host_id != b->host_id)
        return a->fabric_id && a->fabric_id == b->fabric_id
                   ? make_link(NUNA_LINK_SWITCHED, switched)
                   : make_link(NUNA_LINK_NONE, 0);
    /* MIG slices share a bus id, so only the UUID tells devices apart. */
    if (nuna_uuid_is_known(a->uuid) && memcmp(a->uuid, b->uuid, sizeof a->uuid) == 0)
        return make_link(NUNA_LINK_SAME_DEVICE, 0);
    int there = can_access(a, b);
    int back = can_access(b, a);
    if (there == 0 || back == 0)
        return make_link(NUNA_LINK_NONE, 0);
    int direct = (int)nuna_smaller(count_direct_links(a, b), count_direct_links(b, a));
    if (direct)
        return make_link(NUNA_LINK_NVLINK, direct);
    /* Only a switch can multicast, which tells even where NVML is missing. */
    if (switched || (a->multicast && b->multicast))
        return make_link(NUNA_LINK_SWITCHED, switched);
    return make_link(there == 1 || back == 1 ? NUNA_LINK_PCIE : NUNA_LINK_UNSTATED, 0);
}

static struct nuna_link link_devices(const struct nuna_device *a, const struct nuna_device *b)
{
    if (a->kind == NUNA_DEVICE_GPU)
        return link_gpus(a, b);
    return make_link(a->host_id == b->host_id ? NUNA_LINK_SHARED_MEMORY : NUNA_LINK_NONE, 0);
}

static bool is_well_formed(const struct nuna_device *device)
{
    const struct nuna_locality *locality = &device->locality;
    if (locality->domain_count < 1 || locality->domain_count > NUNA_CHIP_DOMAINS_MAX ||
        locality->sm_id_count < 0 || locality->sm_id_count > NUNA_SM_IDS_MAX)
        return false;
    for (int id = 0; id < locality->sm_id_count; id++)
        if (locality->sm_domain[id] < NUNA_UNKNOWN ||
            locality->sm_domain[id] >= locality->domain_count)
            return false;
    return device->nvlink_count <= NUNA_NVLINKS_MAX &&
           device->peer_count <= NUNA_VISIBLE_PEERS_MAX &&
           memchr(device->name, 0, sizeof device->name);
}

static nunacoll_result_t check_devices(const struct nuna_device *devices, int count)
{
    if (count < 1)
        return nuna_fail(NUNACOLL_INVALID_ARGUMENT, "a machine needs a device, not %d", count);
    for (int rank = 0; rank < count; rank++) {
        if (!is_well_formed(&devices[rank]))
            return nuna_fail(NUNACOLL_INVALID_ARGUMENT,
                             "the description of rank %d's device is malformed", rank);
        if (devices[rank].kind != devices[0].kind)
            return nuna_fail(NUNACOLL_INVALID_USAGE,
                             "one of ranks 0 and %d is on a GPU and the other on the host", rank);
    }
    return NUNACOLL_SUCCESS;
}

static nunacoll_result_t add_gpu_facts(struct nuna_machine *machine)
{
    NUNA_TRY(nuna_machine_borrow_chip(machine));
    nuna_chip_fit(&machine->chip, &machine->devices[0]);
    machine->multicast = nuna_machine_is_switched(machine);
    bool without_nvml = false;
    for (int i = 0; i < machine->device_count; i++) {
        machine->multicast &= machine->devices[i].multicast;
        without_nvml |= machine->devices[i].nvlink_count == NUNA_UNKNOWN;
    }
    if (without_nvml && nuna_machine_count_pairs(machine, NUNA_LINK_PCIE)) {
        machine->link_provenance = NUNA_ASSUMED;
        nuna_machine_note(machine, "NVML did not answer, so peer access is assumed to be PCIe.");
    }
    return NUNACOLL_SUCCESS;
}

nunacoll_result_t nuna_machine_from_devices(const struct nuna_device *devices, int count,
                                            struct nuna_machine **machine)
{
    *machine = NULL;
    NUNA_TRY(check_devices(devices, count));
    struct nuna_machine *made;
    NUNA_TRY(nuna_machine_create(count, &made));
    nuna_copy_text(made->name, sizeof made->name, "this machine");
    memcpy(made->devices, devices, count * sizeof *devices);
    made->link_provenance = NUNA_MEASURED;
    for (int a = 0; a < count; a++)
        for (int b = 0; b < a; b++)
            nuna_machine_set_link(made, a, b, link_devices(&devices[a], &devices[b]));
    nunacoll_result_t result =
        devices[0].kind == NUNA_DEVICE_GPU ? add_gpu_facts(made) : NUNACOLL_SUCCESS;
    if (result == NUNACOLL_SUCCESS)
        *machine = made;
    else
        nuna_machine_free(made);
    return result;
}
