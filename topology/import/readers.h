/* What the readers of other programs' formats share. Their messages leave out the file's name, and
 * their caller frees the machine even on failure. */
#ifndef NUNA_TOPOLOGY_IMPORT_READERS_H
#define NUNA_TOPOLOGY_IMPORT_READERS_H

#include <libxml/tree.h>

#include "base/status.h"
#include "topology/build.h"

#define nuna_refuse(...) nuna_fail(NUNACOLL_INVALID_ARGUMENT, __VA_ARGS__)

/* ---- text.c ---- */

/* Undoes what editors, terminals and chat add. Gives ASCII with the same lines, ending in NUL,
 * which the caller frees. Comment lines come out blank. */
nunacoll_result_t nuna_clean_text(const char *bytes, size_t size, char **text);

/* The start of the next line, or the end of the text. */
const char *nuna_next_line(const char *at);

/* ---- smi.c ---- */

bool nuna_smi_is_header(const char *line);
bool nuna_smi_is_first_row(const char *line);
nunacoll_result_t nuna_smi_read(const char *header, int line_number, struct nuna_machine **machine);

/* ---- xml.c ---- */

/* Parses one element and its prologue, and ignores what follows. The caller frees the document. */
nunacoll_result_t nuna_xml_parse(const char *text, int line_number, xmlDoc **document);

bool nuna_xml_is(const xmlNode *node, const char *name);

/* An attribute's text, or an element's; "" if there is none. The document owns it. */
const char *nuna_xml_text(const xmlNode *node, const char *attribute);

/* A decimal or 0x attribute from 0 to INT32_MAX, or NUNA_UNKNOWN. */
int nuna_xml_number(const xmlNode *node, const char *attribute);

/* The next element below `root`, in document order, or NULL. */
const xmlNode *nuna_xml_next(const xmlNode *root, const xmlNode *node);

/* ---- hwloc.c and nccl.c ---- */

nunacoll_result_t nuna_hwloc_read(const xmlNode *root, struct nuna_machine **machine);
nunacoll_result_t nuna_nccl_read(const xmlNode *root, struct nuna_machine **machine);

/* ---- gpus.c ---- */

enum { NUNA_MOST_LINKS_PER_GPU = 18 };

struct nuna_found_gpu {
    const xmlNode *node;
    long order; /* the number that the user knows it by, or NUNA_UNKNOWN */
    int position;
    int switch_links;
    bool links_stated;
};

struct nuna_found_gpus {
    int count;
    struct nuna_found_gpu gpus[NUNA_MACHINE_DEVICES_MAX];
};

/* Fails past the limit. */
nunacoll_result_t nuna_found_add(struct nuna_found_gpus *found, struct nuna_found_gpu gpu);

/* Puts the GPUs in order, if all have a number, and makes a machine of them. */
nunacoll_result_t nuna_found_create(struct nuna_found_gpus *found, struct nuna_machine **machine);

/* Once the direct links are set: fills in the other pairs, and borrows a chip. */
nunacoll_result_t nuna_found_finish(const struct nuna_found_gpus *found,
                                    struct nuna_machine *machine);

/* Whether a PCI class, such as 0x0302, and vendor, which may be unknown, mean a GPU. */
bool nuna_pci_is_gpu(long class_code, long vendor);

struct nuna_link nuna_counted_link(enum nuna_link_kind kind, long count);

#endif
