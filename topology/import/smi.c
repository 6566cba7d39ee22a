/* The matrix that `nvidia-smi topo -m` prints. Pasting loses its alignment, so words are counted.
 */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "topology/import/readers.h"

struct word {
    const char *text;
    int length; /* 0 at the end of the line */
};

/* Bars and angles come from Markdown's tables and quotations. */
static struct word take_word(const char **at)
{
    const char *text = *at + strspn(*at, " \t|>`");
    *at = text + strcspn(text, " \t|>`\n");
    return (struct word){text, (int)(*at - text)};
}

static bool is(struct word word, const char *text)
{
    return (size_t)word.length == strlen(text) && strncasecmp(word.text, text, word.length) == 0;
}

/* N if the word is `prefix`N, or NUNA_UNKNOWN. */
static int number_after(struct word word, const char *prefix)
{
    int length = (int)strlen(prefix);
    int digits = word.length - length;
    if (digits < 1 || digits > 6 || strncasecmp(word.text, prefix, length) != 0 ||
        (int)strspn(word.text + length, "0123456789") != digits)
        return NUNA_UNKNOWN;
    return (int)strtol(word.text + length, NULL, 10);
}

/* Skips blank lines, and the rule under a Markdown table's header. */
static const char *next_row(const char *line, int *line_number)
{
    do {
        line = nuna_next_line(line);
        ++*line_number;
    } while (*line && strchr("\n", line[strspn(line, " \t|>:-")]));
    return line;
}

bool nuna_smi_is_first_row(const char *line)
{
    return number_after(take_word(&line), "GPU") >= 0 && is(take_word(&line), "X");
}

bool nuna_smi_is_header(const char *line)
{
    const char *at = line;
    if (number_after(take_word(&at), "GPU") < 0)
        return false;
    struct word second = take_word(&at);
    int ignored = 0;
    return number_after(second, "GPU") >= 0 || number_after(second, "NIC") >= 0 ||
           is(second, "CPU") ||
           (!is(second, "X") && nuna_smi_is_first_row(next_row(line, &ignored)));
}

/* Lists the GPUs, and finds which word after the GPUs' cells is the NUMA node. */
static nunacoll_result_t read_header(const char *at, struct nuna_found_gpus *found, int *numa_word)
{
    struct word word = take_word(&at);
    for (; number_after(word, "GPU") >= 0; word = take_word(&at))
        NUNA_TRY(nuna_found_add(found, (struct nuna_found_gpu){
                                           .order = number_after(word, "GPU"),
                                           .links_stated = true,
                                       }));
    *numa_word = NUNA_UNKNOWN;
    for (int column = 0; word.length && !is(word, "GPU"); word = take_word(&at)) {
        if (is(word, "NUMA"))
            *numa_word = column;
        column += !is(word, "Affinity");
    }
    return NUNACOLL_SUCCESS;
}

/* The number of NVLinks, 0 for any path over PCIe, or NUNA_UNKNOWN. */
static int read_cell(struct word cell)
{
    static const char *const pcie[] = {"SYS", "NODE", "PHB", "PXB", "PIX", "SOC"};
    for (size_t i = 0; i < sizeof pcie / sizeof *pcie; i++)
        if (is(cell, pcie[i]))
            return 0;
    int links = number_after(cell, "NV");
    return links >= 1 && links <= UINT8_MAX ? links : NUNA_UNKNOWN;
}

static nunacoll_result_t read_cells(const char **at, int row, const struct nuna_found_gpus *found,
                                    struct nuna_machine *machine)
{
    long name = found->gpus[row].order;
    for (int column = 0; column < found->count; column++) {
        struct word cell = take_word(at);
        long peer = found->gpus[column].order;
        int links = read_cell(cell);
        if (!cell.length || (!**at && !(column == found->count - 1 && column == row)))
            return nuna_refuse("truncated: the row of GPU%ld has %d of its %d cells", name, column,
                               found->count);
        if (column == row ? !is(cell, "X") : links < 0)
            return nuna_refuse("GPU%ld to GPU%ld is \"%.*s\", not %s%s", name, peer,
                               cell.length < 16 ? cell.length : 16, cell.text,
                               column == row ? "X" : "NV#, PIX, PXB, PHB, NODE or SYS",
                               is(cell, "OK") || is(cell, "NS") || is(cell, "CNS")
                                   ? "; this is `topo -p2p`, and `topo -m` is needed"
                                   : "");
        if (column < row && links != nuna_machine_link(machine, row, column).count)
            return nuna_refuse("GPU%ld and GPU%ld disagree on the link between them", name, peer);
        if (column > row && links)
            nuna_machine_set_link(machine, row, column, nuna_counted_link(NUNA_LINK_NVLINK, links));
    }
    return NUNACOLL_SUCCESS;
}

static nunacoll_result_t read_row(const char *at, int row, int numa_word,
                                  const struct nuna_found_gpus *found, struct nuna_machine *machine)
{
    if (number_after(take_word(&at), "GPU") != found->gpus[row].order)
        return nuna_refuse("truncated: the header has %d GPUs, and the row of GPU%ld is missing",
                           found->count, found->gpus[row].order);
    NUNA_TRY(read_cells(&at, row, found, machine));
    for (int i = 0; i < numa_word; i++)
        take_word(&at);
    if (numa_word != NUNA_UNKNOWN)
        machine->devices[row].numa_node = number_after(take_word(&at), "");
    return NUNACOLL_SUCCESS;
}

nunacoll_result_t nuna_smi_read(const char *header, int line_number, struct nuna_machine **machine)
{
    struct nuna_found_gpus found = {0};
    int numa_word;
    NUNA_TRY(read_header(header, &found, &numa_word));
    NUNA_TRY(nuna_machine_create(found.count, machine));
    nuna_machine_note(*machine, "Read as the output of `nvidia-smi topo -m`.");
    const char *line = next_row(header, &line_number);
    for (int row = 0; row < found.count; row++, line = next_row(line, &line_number)) {
        nunacoll_result_t result = read_row(line, row, numa_word, &found, *machine);
        if (result != NUNACOLL_SUCCESS)
            return nuna_fail(result, "line %d: %s", line_number, nuna_last_message());
    }
    const char *at = line;
    if (number_after(take_word(&at), "GPU") >= 0 && !nuna_smi_is_header(line))
        return nuna_refuse("line %d: more rows than the header's %d GPUs", line_number,
                           found.count);
    if (found.count == 1)
        nuna_machine_note(*machine, "With one GPU, the matrix does not state any links.");
    return nuna_found_finish(&found, *machine);
}
