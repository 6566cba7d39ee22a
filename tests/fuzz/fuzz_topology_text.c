/* Whatever the importers accept can be saved and read again. Seeds: tests/topology/data. */
#include <stdlib.h>
#include <string.h>

#include "topology/format.h"
#include "topology/import/import.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct nuna_machine *machine, *again;
    if (nuna_machine_import_text("fuzz", (const char *)data, size, &machine) != NUNACOLL_SUCCESS) {
        if (machine)
            abort();
        return 0;
    }
    json_t *json = nuna_machine_to_json(machine);
    char *saved = json_dumps(json, 0);
    if (!saved || nuna_machine_parse("saved", saved, strlen(saved), &again) != NUNACOLL_SUCCESS ||
        again->device_count != machine->device_count)
        abort();
    nuna_machine_free(again);
    free(saved);
    json_decref(json);
    nuna_machine_free(machine);
    return 0;
}
