/* A machine file that is accepted saves to one that reads back the same. Seeds: topology/machines
 * and tests/topology/data. */
#include <stdlib.h>
#include <string.h>

#include "topology/format.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Frees the machine. */
static char *save(struct nuna_machine *machine)
{
    json_t *json = nuna_machine_to_json(machine);
    char *text = json_dumps(json, 0);
    json_decref(json);
    nuna_machine_free(machine);
    if (!text)
        abort();
    return text;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct nuna_machine *machine;
    if (nuna_machine_parse("fuzz", (const char *)data, size, &machine) != NUNACOLL_SUCCESS)
        return 0;
    char *first = save(machine);
    if (nuna_machine_parse("saved", first, strlen(first), &machine) != NUNACOLL_SUCCESS)
        abort();
    char *second = save(machine);
    if (strcmp(first, second) != 0)
        abort();
    free(second);
    free(first);
    return 0;
}
