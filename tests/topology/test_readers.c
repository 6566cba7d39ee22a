/* Seeded properties of all the readers: a random machine, written in each format and dressed as
 * people paste it, reads back the same; cut short or garbled, it is never silently wrong. */
#include "tests/topology/support.h"
#include "topology/format.h"
#include "topology/import/import.h"

enum { GPUS_MAX = 12, SEEDS = 150 };

struct wiring {
    int gpus;
    int switch_links; /* 0 for a mesh */
    int links[GPUS_MAX][GPUS_MAX];
    int listed[GPUS_MAX]; /* the order in which XML lists them */
};

static struct wiring draw_wiring(unsigned short *random)
{
    struct wiring wiring = {.gpus = 3 + draw(random, GPUS_MAX - 2)};
    if (draw(random, 3) == 0)
        wiring.switch_links = draw(random, 2) ? 12 : 18;
    int used[GPUS_MAX] = {0};
    for (int a = 0; a < wiring.gpus; a++) {
        int place = draw(random, a + 1);
        wiring.listed[a] = wiring.listed[place];
        wiring.listed[place] = a;
        for (int b = 0; b < a && !wiring.switch_links; b++) {
            int links = draw(random, 3) ? 0 : 1 + draw(random, 6);
            if (used[a] + links > 18 || used[b] + links > 18)
                continue;
            wiring.links[a][b] = wiring.links[b][a] = links;
            used[a] += links;
            used[b] += links;
        }
    }
    return wiring;
}

static void write_smi(FILE *out, const struct wiring *wiring)
{
    for (int b = 0; b < wiring->gpus; b++)
        fprintf(out, "\tGPU%d", b);
    fprintf(out, "\tmlx5_0\tCPU Affinity\n");
    for (int a = 0; a < wiring->gpus; a++) {
        fprintf(out, "GPU%d", a);
        for (int b = 0; b < wiring->gpus; b++) {
            int links = wiring->switch_links + wiring->links[a][b];
            if (a != b && links)
                fprintf(out, "\tNV%d", links);
            else
                fputs(a == b ? "\t X " : "\tNODE", out);
        }
        fprintf(out, "\tPIX\t0-3\n");
    }
}

static void write_nccl(FILE *out, const struct wiring *wiring)
{
    fprintf(out, "<system version=\"1\">\n<cpu numaid=\"0\">\n");
    for (int i = 0; i < wiring->gpus; i++) {
        int a = wiring->listed[i];
        fprintf(out, "<pci busid=\"0000:%02x:00.0\">\n<gpu dev=\"%d\" rank=\"%d\">\n", a, a, i);
        if (wiring->switch_links)
            fprintf(out, "<nvlink target=\"0000:f0:00.0\" count=\"%d\" tclass=\"0x068000\"/>\n",
                    wiring->switch_links);
        for (int b = 0; b < wiring->gpus; b++)
            if (wiring->links[a][b])
                fprintf(out, "<nvlink target=\"0000:%02X:00.0\" count=\"%d\"/>\n", b,
                        wiring->links[a][b]);
        fprintf(out, "</gpu>\n</pci>\n");
    }
    fprintf(out, "</cpu>\n</system>\n");
}

/* The matrix ends with two switches, which share each GPU's links. */
static void write_hwloc(FILE *out, const struct wiring *wiring)
{
    int gpus = wiring->gpus;
    fprintf(out, "<?xml version=\"1.0\"?>\n<topology version=\"%d.0\">\n", 2 + gpus % 2);
    for (int i = 0; i < gpus; i++)
        fprintf(out,
                "<object type=\"PCIDev\">\n<object type=\"OSDev\" gp_index=\"%d\" "
                "name=\"nvml%d\"/>\n</object>\n",
                wiring->listed[i], wiring->listed[i]);
    fprintf(out, "<distances2hetero nbobjs=\"%d\" name=\"NVLinkBandwidth\">\n", gpus + 2);
    for (int a = 0; a < gpus + 2; a++)
        fprintf(out, "<indexes>%s:%d </indexes>\n", a < gpus ? "OSDev" : "PCIDev", a);
    for (int a = 0; a < gpus + 2; a++) {
        fprintf(out, "<u64values>");
        for (int b = 0; b < gpus + 2; b++)
            fprintf(out, "%d ",
                    25000 * (a < gpus && b < gpus   ? wiring->links[a][b]
                             : a < gpus || b < gpus ? wiring->switch_links / 2
                                                    : 0));
        fprintf(out, "</u64values>\n");
    }
    fprintf(out, "</distances2hetero>\n</topology>\n");
}

static void write_json(FILE *out, const struct wiring *wiring)
{
    fprintf(out,
            "{\n\"format\": \"nunacoll-machine\", \"version\": 1, \"chip\": \"h100\",\n"
            "\"devices\": [{\"repeat\": %d}],\n\"links\": {\"default\": {\"kind\": \"%s\", "
            "\"count\": %d}, \"pairs\": [\n",
            wiring->gpus, wiring->switch_links ? "switched" : "pcie", wiring->switch_links);
    const char *comma = "";
    for (int a = 0; a < wiring->gpus; a++)
        for (int b = 0; b < a; b++)
            if (wiring->links[a][b]) {
                fprintf(out, "%s{\"a\": %d, \"b\": %d, \"kind\": \"nvlink\", \"count\": %d}\n",
                        comma, a, b, wiring->links[a][b]);
                comma = ",";
            }
    fprintf(out, "]}}\n");
}

static void (*const writers[])(FILE *, const struct wiring *) = {write_smi, write_nccl, write_hwloc,
                                                                 write_json};
enum { FORMATS = sizeof writers / sizeof *writers };

static char *write_wiring(int format, const struct wiring *wiring, size_t *size)
{
    char *text;
    FILE *out = open_memstream(&text, size);
    writers[format](out, wiring);
    fclose(out);
    return text;
}

static void put_text(FILE *out, const char *text, size_t size, bool crlf, bool utf16)
{
    for (size_t i = 0; i < size; i++) {
        if (crlf && text[i] == '\n')
            fwrite("\r", 1, 1 + utf16, out);
        fwrite((char[]){text[i], 0}, 1, 1 + utf16, out);
    }
}

static char *dress(const char *text, unsigned short *random, size_t *size)
{
    static const char *const wrappers[][2] = {
        {"", ""},
        {"\033[01;32mme@node\033[00m:~$ cat topology\n", "me@node:~$ "},
        {"My GPU0 is slow:\n```xml\n", "```\nGPU1 is fine.\n"},
        {"# <system> & {\"a\"}\n// GPU0 GPU1\n", "# end\n"},
        {"<!-- was:\n<system>\nGPU0 GPU1\n-->\n", "<!-- </topology> -->\n"},
    };
    const char *const *wrapper = wrappers[draw(random, sizeof wrappers / sizeof *wrappers)];
    bool crlf = draw(random, 2), utf16 = draw(random, 4) == 0;
    char *dressed;
    FILE *out = open_memstream(&dressed, size);
    fputs(utf16 ? "\xff\xfe" : draw(random, 2) ? "\xef\xbb\xbf" : "", out);
    put_text(out, wrapper[0], strlen(wrapper[0]), crlf, utf16);
    for (size_t length; *text; text += length) {
        length = strcspn(text, "\n") + 1;
        put_text(out, text, length, crlf, utf16);
        if (draw(random, 8) == 0)
            put_text(out, " # a <remark>\n", 14, crlf, utf16);
    }
    put_text(out, wrapper[1], strlen(wrapper[1]), crlf, utf16);
    fclose(out);
    return dressed;
}

static void assert_wiring(const struct nuna_machine *machine, const struct wiring *wiring)
{
    assert_int_equal(machine->device_count, wiring->gpus);
    for (int a = 0; a < wiring->gpus; a++)
        for (int b = 0; b < a; b++) {
            bool relayed = nuna_machine_link(machine, a, b).kind == NUNA_LINK_NONE;
            enum nuna_link_kind kind = wiring->switch_links  ? NUNA_LINK_SWITCHED
                                       : wiring->links[a][b] ? NUNA_LINK_NVLINK
                                       : relayed             ? NUNA_LINK_NONE
                                                             : NUNA_LINK_PCIE;
            assert_link(machine, a, b, kind, wiring->switch_links + wiring->links[a][b]);
        }
}

static void every_format_gives_the_same_machine(void **state)
{
    (void)state;
    for (int seed = 0; seed < SEEDS * FORMATS; seed++) {
        unsigned short random[] = SEED(seed);
        struct wiring wiring = draw_wiring(random);
        size_t size;
        char *text = write_wiring(seed % FORMATS, &wiring, &size);
        char *dressed = dress(text, random, &size);
        char origin[32];
        snprintf(origin, sizeof origin, "seed %d", seed);
        struct nuna_machine *machine;
        assert_ok(nuna_machine_import_text(origin, dressed, size, &machine));
        assert_wiring(machine, &wiring);
        assert_false(has_note(machine, "Warning"));
        nuna_machine_free(machine);
        free(dressed);
        free(text);
    }
}

static void a_cut_file_is_whole_or_called_truncated(void **state)
{
    (void)state;
    for (int seed = 0; seed < 2 * FORMATS; seed++) {
        unsigned short random[] = SEED(seed);
        struct wiring wiring = draw_wiring(random);
        size_t size;
        char *text = write_wiring(seed % FORMATS, &wiring, &size);
        /* The first few bytes are too few to tell the format by. */
        for (size_t cut = 10; cut < size; cut++) {
            struct nuna_machine *machine;
            if (nuna_machine_import_text("f", text, cut, &machine) == NUNACOLL_SUCCESS)
                assert_wiring(machine, &wiring);
            else if (!strstr(nuna_last_message(), "truncated"))
                fail_msg("seed %d, cut at %zu: %s", seed, cut, nuna_last_message());
            nuna_machine_free(machine);
        }
        free(text);
    }
}

static void a_garbled_file_is_refused_or_can_be_saved(void **state)
{
    (void)state;
    int accepted = 0;
    for (int seed = 0; seed < 4 * SEEDS * FORMATS; seed++) {
        unsigned short random[] = SEED(seed);
        struct wiring wiring = draw_wiring(random);
        size_t size;
        char *text = write_wiring(seed % FORMATS, &wiring, &size);
        text[draw(random, (int)size)] = "0199-\n \033\xff<\""[draw(random, 11)];
        struct nuna_machine *machine, *again;
        if (nuna_machine_import_text("f", text, size, &machine) == NUNACOLL_SUCCESS) {
            json_t *json = nuna_machine_to_json(machine);
            char *saved = json_dumps(json, 0);
            assert_non_null(saved);
            assert_ok(nuna_machine_parse("saved", saved, strlen(saved), &again));
            assert_int_equal(again->device_count, machine->device_count);
            nuna_machine_free(again);
            free(saved);
            json_decref(json);
            accepted++;
        } else {
            assert_null(machine);
            assert_null(strpbrk(nuna_last_message(), "\033\xff\n"));
        }
        nuna_machine_free(machine);
        free(text);
    }
    assert_true(accepted > 0);
}

NUNA_TEST_MAIN("readers", cmocka_unit_test(every_format_gives_the_same_machine),
               cmocka_unit_test(a_cut_file_is_whole_or_called_truncated),
               cmocka_unit_test(a_garbled_file_is_refused_or_can_be_saved))
