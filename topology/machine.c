#include "topology/machine.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/status.h"
#include "topology/build.h"

void nuna_locality_init(struct nuna_locality *locality)
{
    memset(locality, 0, sizeof *locality);
    locality->domain_count = 1;
    memset(locality->sm_domain, NUNA_UNKNOWN, sizeof locality->sm_domain);
    for (int domain = 0; domain < NUNA_CHIP_DOMAINS_MAX; domain++)
        locality->io_distance_ns[domain] = NUNA_UNKNOWN;
}

int nuna_locality_count_sms(const struct nuna_locality *locality, int domain)
{
    int count = 0;
    for (int id = 0; id < locality->sm_id_count; id++)
        count += locality->sm_domain[id] == domain;
    return count;
}

void nuna_device_init(struct nuna_device *device, enum nuna_device_kind kind)
{
    memset(device, 0, sizeof *device);
    device->kind = kind;
    nuna_locality_init(&device->locality);
    device->nvlink_count = NUNA_UNKNOWN;
    device->numa_node = NUNA_UNKNOWN;
    device->cache_domain = NUNA_UNKNOWN;
    device->core = NUNA_UNKNOWN;
}

void nuna_scratch_map_init(struct nuna_scratch_map *map)
{
    memset(map, 0, sizeof *map);
    memset(map->page_domain, NUNA_UNKNOWN, sizeof map->page_domain);
    map->timed_peer = NUNA_UNKNOWN;
}

nunacoll_result_t nuna_machine_create(int count, struct nuna_machine **machine)
{
    *machine = NULL;
    if (count < 0 || count > NUNA_MACHINE_DEVICES_MAX)
        return nuna_fail(NUNACOLL_INVALID_ARGUMENT, "%d devices are more than the limit of %d",
                         count, NUNA_MACHINE_DEVICES_MAX);
    struct nuna_machine *made = calloc(1, sizeof *made);
    if (made) {
        made->devices = calloc(count + 1, sizeof *made->devices);
        made->links = calloc((size_t)count * count + 1, sizeof *made->links);
    }
    if (!made || !made->devices || !made->links) {
        nuna_machine_free(made);
        return nuna_fail(NUNACOLL_SYSTEM_ERROR, "out of memory for a machine of %d devices", count);
    }
    made->device_count = count;
    for (int i = 0; i < count; i++) {
        nuna_device_init(&made->devices[i], NUNA_DEVICE_GPU);
        nuna_machine_set_link(made, i, i, (struct nuna_link){.kind = NUNA_LINK_SAME_DEVICE});
    }
    *machine = made;
    return NUNACOLL_SUCCESS;
}

void nuna_machine_free(struct nuna_machine *machine)
{
    if (!machine)
        return;
    free(machine->links);
    free(machine->devices);
    free(machine);
}

void nuna_machine_set_link(struct nuna_machine *machine, int a, int b, struct nuna_link link)
{
    machine->links[(size_t)a * machine->device_count + b] = link;
    machine->links[(size_t)b * machine->device_count + a] = link;
}

int nuna_machine_count_pairs(const struct nuna_machine *machine, enum nuna_link_kind kind)
{
    int count = 0;
    for (int a = 0; a < machine->device_count; a++)
        for (int b = 0; b < a; b++)
            count += nuna_machine_link(machine, a, b).kind == kind;
    return count;
}

bool nuna_machine_is_switched(const struct nuna_machine *machine)
{
    int count = machine->device_count;
    return count > 1 &&
           nuna_machine_count_pairs(machine, NUNA_LINK_SWITCHED) == count * (count - 1) / 2;
}

nunacoll_result_t nuna_machine_resize(const struct nuna_machine *source, int count,
                                      struct nuna_machine **machine)
{
    *machine = NULL;
    int known = source->device_count;
    if (count < 1)
        return nuna_fail(NUNACOLL_INVALID_ARGUMENT, "a machine needs a device, not %d", count);
    if (count > known && !nuna_machine_is_switched(source))
        return nuna_fail(NUNACOLL_INVALID_ARGUMENT,
                         "%s has %d devices, not %d, and only a switched machine can grow",
                         source->name, known, count);
    NUNA_TRY(nuna_machine_create(count, machine));
    struct nuna_machine *made = *machine;
    struct nuna_device *devices = made->devices;
    struct nuna_link *links = made->links;
    *made = *source;
    made->device_count = count;
    made->devices = devices;
    made->links = links;
    for (int a = 0; a < count; a++) {
        devices[a] = source->devices[a < known ? a : 0];
        if (a >= known) {
            memset(devices[a].uuid, 0, sizeof devices[a].uuid);
            memset(devices[a].bus_id, 0, sizeof devices[a].bus_id);
        }
        for (int b = 0; b < a; b++)
            nuna_machine_set_link(made, a, b,
                                  a < known ? nuna_machine_link(source, a, b)
                                            : nuna_machine_link(source, 0, 1));
    }
    if (count > known) {
        made->link_provenance = NUNA_ASSUMED;
        nuna_machine_note(made, "Grown from %d to %d GPUs on the same switches.", known, count);
    }
    return NUNACOLL_SUCCESS;
}

void nuna_machine_note(struct nuna_machine *machine, const char *format, ...)
{
    char raw[NUNA_NOTE_BYTES];
    char note[NUNA_NOTE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);
    nuna_copy_text(note, sizeof note, raw);
    for (int i = 0; i < machine->note_count; i++)
        if (strcmp(machine->notes[i], note) == 0)
            return;
    if (machine->note_count < NUNA_NOTES_MAX)
        memcpy(machine->notes[machine->note_count++], note, sizeof note);
}

const char *nuna_link_kind_name(enum nuna_link_kind kind)
{
    static const char *const names[] = {
        [NUNA_LINK_UNSTATED] = "unstated",
        [NUNA_LINK_NONE] = "none",
        [NUNA_LINK_PCIE] = "pcie",
        [NUNA_LINK_NVLINK] = "nvlink",
        [NUNA_LINK_SWITCHED] = "switched",
        [NUNA_LINK_XGMI] = "xgmi",
        [NUNA_LINK_SAME_DEVICE] = "same-device",
        [NUNA_LINK_SHARED_MEMORY] = "shared-memory",
    };
    return (size_t)kind < sizeof names / sizeof *names ? names[kind] : NULL;
}

const char *nuna_provenance_name(enum nuna_provenance provenance)
{
    static const char *const names[] = {
        [NUNA_ASSUMED] = "assumed", [NUNA_PUBLISHED] = "published", [NUNA_MEASURED] = "measured"};
    return (size_t)provenance < sizeof names / sizeof *names ? names[provenance] : NULL;
}

void nuna_copy_text(char *target, size_t capacity, const char *text)
{
    memset(target, 0, capacity);
    for (size_t i = 0; i + 1 < capacity && text[i]; i++)
        target[i] = text[i] >= ' ' && text[i] <= '~' ? text[i] : '?';
}

void nuna_copy_bus_id(char target[NUNA_BUS_ID_BYTES], const char *text)
{
    /* NVML pads the PCI domain to eight digits, and everything else to four. */
    while (text[0] == '0' && strchr(text, ':') && strcspn(text, ":") > 4)
        text++;
    nuna_copy_text(target, NUNA_BUS_ID_BYTES, text);
    for (char *at = target; *at; at++)
        *at = (char)tolower((unsigned char)*at);
}

void nuna_uuid_format(const uint8_t uuid[NUNA_UUID_BYTES], char text[NUNA_UUID_TEXT_BYTES])
{
    int length = 0;
    for (int i = 0; i < NUNA_UUID_BYTES; i++)
        length += snprintf(text + length, NUNA_UUID_TEXT_BYTES - length, "%s%02x",
                           i == 4 || i == 6 || i == 8 || i == 10 ? "-" : "", uuid[i]);
}

bool nuna_uuid_parse(const char *text, uint8_t uuid[NUNA_UUID_BYTES])
{
    uint8_t parsed[NUNA_UUID_BYTES];
    if (strncmp(text, "GPU-", 4) == 0)
        text += 4;
    for (int i = 0; i < NUNA_UUID_BYTES; i++, text += 2) {
        text += *text == '-';
        if (!isxdigit((unsigned char)text[0]) || !isxdigit((unsigned char)text[1]))
            return false;
        parsed[i] = (uint8_t)strtoul((char[]){text[0], text[1], 0}, NULL, 16);
    }
    if (*text)
        return false;
    memcpy(uuid, parsed, sizeof parsed);
    return true;
}

bool nuna_uuid_is_known(const uint8_t uuid[NUNA_UUID_BYTES])
{
    static const uint8_t unknown[NUNA_UUID_BYTES];
    return memcmp(uuid, unknown, sizeof unknown) != 0;
}
