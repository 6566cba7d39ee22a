#include "topology/chip.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/status.h"
#include "topology/build.h"

const struct nuna_figure_field nuna_figure_fields[NUNA_FIGURE_COUNT] = {
    {"clock_ghz", offsetof(struct nuna_chip, clock_ghz), 0.001},
    {"sm_ns", offsetof(struct nuna_chip, sm_ns), 0},
    {"hop_ns", offsetof(struct nuna_chip, hop_ns), 0},
    {"crossing_ns", offsetof(struct nuna_chip, crossing_ns), 0},
    {"memory_ns", offsetof(struct nuna_chip, memory_ns), 0},
    {"mesh_link_gbs", offsetof(struct nuna_chip, mesh_link_gbs), 0.001},
    {"stack_gbs", offsetof(struct nuna_chip, stack_gbs), 0.001},
    {"port_gbs", offsetof(struct nuna_chip, port_gbs), 0.001},
    {"sm_outstanding", offsetof(struct nuna_chip, sm_outstanding), 1},
    {"request_bytes", offsetof(struct nuna_chip, request_bytes), 1},
    {"link_ns", offsetof(struct nuna_chip, link_ns), 0},
    {"switch_ns", offsetof(struct nuna_chip, switch_ns), 0},
    {"pcie_ns", offsetof(struct nuna_chip, pcie_ns), 0},
    {"pcie_gbs", offsetof(struct nuna_chip, pcie_gbs), 0.001},
};

int nuna_chip_domain_at(const struct nuna_chip *chip, int x, int y)
{
    for (int domain = 0; domain < chip->domain_count; domain++) {
        const struct nuna_region *region = &chip->domains[domain];
        if (x >= region->x && x < region->x + region->columns && y >= region->y &&
            y < region->y + region->rows)
            return domain;
    }
    return NUNA_UNKNOWN;
}

/* Boundaries passed along x, then y. Regions are rectangles, so each leg meets one only once. */
static int count_crossings(const struct nuna_chip *chip, struct nuna_site from, struct nuna_site to)
{
    int left = from.x < to.x ? from.x : to.x;
    int top = from.y < to.y ? from.y : to.y;
    int right = from.x + to.x - left;
    int bottom = from.y + to.y - top;
    int met = 0;
    for (int domain = 0; domain < chip->domain_count; domain++) {
        const struct nuna_region *region = &chip->domains[domain];
        int last_x = region->x + region->columns - 1;
        int last_y = region->y + region->rows - 1;
        bool along_x =
            from.y >= region->y && from.y <= last_y && left <= last_x && right >= region->x;
        bool along_y = to.x >= region->x && to.x <= last_x && top <= last_y && bottom >= region->y;
        met += along_x || along_y;
    }
    return met > 0 ? met - 1 : 0;
}

double nuna_chip_travel_ns(const struct nuna_chip *chip, struct nuna_site from, struct nuna_site to)
{
    double ns = (abs(from.x - to.x) + abs(from.y - to.y)) * chip->hop_ns.value;
    if (from.domain != to.domain && chip->crossing_ns.value > 0)
        ns += count_crossings(chip, from, to) * chip->crossing_ns.value;
    return ns;
}

static void find_domains(const struct nuna_chip *chip, struct nuna_site *sites, int count)
{
    for (int i = 0; i < count; i++)
        sites[i].domain = (int16_t)nuna_chip_domain_at(chip, sites[i].x, sites[i].y);
}

void nuna_chip_lay_out(struct nuna_chip *chip)
{
    memset(chip->sms, 0, sizeof chip->sms);
    chip->sm_count = 0;
    for (int domain = 0; domain < chip->domain_count; domain++) {
        const struct nuna_region *region = &chip->domains[domain];
        for (int sm = 0; sm < region->sm_count && chip->sm_count < NUNA_SM_IDS_MAX; sm++) {
            int node = sm * region->columns * region->rows / region->sm_count;
            chip->sms[chip->sm_count++] = (struct nuna_site){
                .x = (int16_t)(region->x + node / region->rows),
                .y = (int16_t)(region->y + node % region->rows),
                .domain = (int16_t)domain,
            };
        }
    }
    find_domains(chip, chip->stacks, chip->stack_count);
    find_domains(chip, chip->ports, chip->port_count);
}

/* The mean round trip from SMs to the stacks in their own domain, or to all others; 0 if none. */
static double mean_round_trip_ns(const struct nuna_chip *chip, bool near)
{
    double travel = 0;
    int paths = 0;
    for (int sm = 0; sm < chip->sm_count; sm++)
        for (int stack = 0; stack < chip->stack_count; stack++)
            if ((chip->sms[sm].domain == chip->stacks[stack].domain) == near) {
                travel += nuna_chip_travel_ns(chip, chip->sms[sm], chip->stacks[stack]);
                paths++;
            }
    return paths ? chip->sm_ns.value + 2 * travel / paths + chip->memory_ns.value : 0;
}

static void find_io_distances(const struct nuna_chip *chip, struct nuna_locality *locality)
{
    double round_trip[NUNA_CHIP_DOMAINS_MAX] = {0};
    for (int sm = 0; sm < chip->sm_count; sm++) {
        struct nuna_site site = chip->sms[sm];
        for (int port = 0; port < chip->port_count; port++)
            round_trip[site.domain] += 2 * nuna_chip_travel_ns(chip, site, chip->ports[port]) /
                                       (chip->port_count * chip->domains[site.domain].sm_count);
    }
    double nearest = round_trip[0];
    for (int domain = 1; domain < chip->domain_count; domain++)
        nearest = fmin(nearest, round_trip[domain]);
    for (int domain = 0; domain < chip->domain_count; domain++)
        locality->io_distance_ns[domain] = (float)round(round_trip[domain] - nearest);
}

void nuna_chip_describe_device(const struct nuna_chip *chip, struct nuna_device *device)
{
    struct nuna_locality *locality = &device->locality;
    nuna_locality_init(locality);
    device->sm_count = chip->sm_count;
    locality->domain_count = chip->domain_count;
    locality->sm_id_count = chip->sm_count;
    for (int sm = 0; sm < chip->sm_count; sm++)
        locality->sm_domain[sm] = (int8_t)chip->sms[sm].domain;
    locality->near_ns = (float)round(mean_round_trip_ns(chip, true));
    locality->far_ns = fmaxf(locality->near_ns, (float)round(mean_round_trip_ns(chip, false)));
    locality->side_bytes = chip->domain_count > 1 ? NUNA_PROBED_PAGE_BYTES : 0;
    find_io_distances(chip, locality);
}

static const char *preset_by_name(const char *name)
{
    /* "GB200" holds "B200" and "GH200" holds "H200", so the order matters. */
    static const struct {
        const char *part, *preset;
    } known[] = {{"GB200", "gb200-nvl72"},
                 {"GH200", "gh200-quad"},
                 {"B200", "b200"},
                 {"H100", "h100"},
                 {"V100", "dgx1-v100"}};
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (strstr(name, known[i].part))
            return known[i].preset;
    return NULL;
}

static const char *preset_by_generation(const struct nuna_device *device)
{
    int generation = device->compute_capability;
    if (generation >= 100)
        return "b200";
    bool before_ampere = (generation > 0 && generation < 80) || strstr(device->name, "Tesla");
    return before_ampere ? "dgx1-v100" : "h100";
}

nunacoll_result_t nuna_machine_borrow_chip(struct nuna_machine *machine)
{
    const struct nuna_device *device = &machine->devices[0];
    const char *recognised = preset_by_name(device->name);
    const char *name = recognised ? recognised : preset_by_generation(device);
    struct nuna_machine *preset;
    NUNA_TRY(nuna_machine_open(name, &preset));
    struct nuna_chip *chip = &machine->chip;
    *chip = preset->chip;
    nuna_machine_free(preset);
    if (recognised) {
        nuna_machine_note(machine, "Unmeasured figures of the chip come from the %s preset.", name);
        return NUNACOLL_SUCCESS;
    }
    chip->mesh_provenance = chip->sm_provenance = NUNA_ASSUMED;
    chip->stack_provenance = chip->port_provenance = NUNA_ASSUMED;
    for (int field = 0; field < NUNA_FIGURE_COUNT; field++)
        nuna_chip_figure(chip, field)->provenance = NUNA_ASSUMED;
    nuna_machine_note(machine, "%s; the chip is assumed to be like that of the %s preset.",
                      device->name[0] ? "No preset has this GPU model" : "No GPU model is named",
                      name);
    return NUNACOLL_SUCCESS;
}

/* Deals sites to the domains in turn, along one row of the mesh. */
static void deal_sites(const struct nuna_chip *chip, struct nuna_site *sites, int count, int row)
{
    for (int i = 0; i < count; i++) {
        const struct nuna_region *region = &chip->domains[i % chip->domain_count];
        sites[i].x = (int16_t)(region->x + i / chip->domain_count % region->columns);
        sites[i].y = (int16_t)row;
    }
}

static void cut_into_strips(struct nuna_chip *chip, int count)
{
    int width = (chip->columns + count - 1) / count;
    chip->columns = width * count;
    chip->domain_count = count;
    memset(chip->domains, 0, sizeof chip->domains);
    for (int domain = 0; domain < count; domain++)
        chip->domains[domain] =
            (struct nuna_region){.x = domain * width, .columns = width, .rows = chip->rows};
    if (count == 1)
        return;
    if (chip->stack_count < count)
        chip->stack_count = count;
    deal_sites(chip, chip->stacks, chip->stack_count, 0);
    deal_sites(chip, chip->ports, chip->port_count, chip->rows - 1);
    chip->stack_provenance = chip->port_provenance = NUNA_ASSUMED;
}

/* If a share p of hashed ports lies on one of two sides, the other side's mean round trip to a peer
 * is longer by 2p - 1 times the gap between near and far. */
static void fit_ports(struct nuna_chip *chip, const struct nuna_locality *locality)
{
    const float *distance = locality->io_distance_ns;
    double gap = locality->far_ns - locality->near_ns;
    if (chip->domain_count != 2 || distance[0] < 0 || distance[1] < 0 || gap <= 0)
        return;
    double first_share = (1 + (distance[1] - distance[0]) / gap) / 2;
    long on_first = lround(first_share * chip->port_count);
    for (int port = 0; port < chip->port_count; port++) {
        const struct nuna_region *region = &chip->domains[port < on_first ? 0 : 1];
        chip->ports[port].x = (int16_t)(region->x + port % region->columns);
    }
}

/* Makes the model's mean near and far round trips the measured ones. */
static void fit_latencies(struct nuna_chip *chip, const struct nuna_locality *locality)
{
    if (chip->domain_count > 1) {
        chip->crossing_ns.value = 0;
        double without = mean_round_trip_ns(chip, false);
        double gap = without - mean_round_trip_ns(chip, true);
        chip->crossing_ns.value = 1;
        double per_ns = mean_round_trip_ns(chip, false) - without;
        chip->crossing_ns.value = fmax(0, (locality->far_ns - locality->near_ns - gap) / per_ns);
        chip->crossing_ns.provenance = NUNA_MEASURED;
    }
    double excess = mean_round_trip_ns(chip, true) - locality->near_ns;
    chip->memory_ns = (struct nuna_figure){fmax(0, chip->memory_ns.value - excess), NUNA_MEASURED};
}

void nuna_chip_fit(struct nuna_chip *chip, const struct nuna_device *device)
{
    const struct nuna_locality *locality = &device->locality;
    int sm_count = device->sm_count > 0 ? device->sm_count : chip->sm_count;
    if (device->name[0])
        nuna_copy_text(chip->name, sizeof chip->name, device->name);
    if (locality->domain_count != chip->domain_count)
        cut_into_strips(chip, locality->domain_count);
    if (chip->domain_count == 1) {
        chip->domains[0].sm_count = sm_count < NUNA_SM_IDS_MAX ? sm_count : NUNA_SM_IDS_MAX;
        chip->hop_ns = chip->crossing_ns = (struct nuna_figure){0, locality->provenance};
    } else {
        for (int domain = 0; domain < chip->domain_count; domain++) {
            int count = nuna_locality_count_sms(locality, domain);
            chip->domains[domain].sm_count = count > 0 ? count : 1;
        }
    }
    chip->sm_provenance = locality->provenance;
    fit_ports(chip, locality);
    nuna_chip_lay_out(chip);
    if (locality->provenance == NUNA_MEASURED && locality->near_ns > 0)
        fit_latencies(chip, locality);
}
