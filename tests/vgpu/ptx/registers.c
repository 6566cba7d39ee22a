#include "ptx/registers.h"

struct link {
    uint32_t value, next;
};

/* Many short lists of numbers, in one array. Link 0 ends a list. */
struct lists {
    uint32_t *head;
    VECTOR(struct link) links;
};

#define FOR_LIST(link_index, lists, key)                                                           \
    for (uint32_t link_index = (lists).head[key]; link_index;                                      \
         (link_index) = (lists).links.at[link_index].next)

static struct lists make_lists(uint32_t keys)
{
    struct lists lists = {.head = vgpu_zeroed(keys * sizeof *lists.head)};
    PUSH(lists.links, (struct link){0});
    return lists;
}

static void add(struct lists *lists, uint32_t key, uint32_t value)
{
    PUSH(lists->links, (struct link){value, lists->head[key]});
    lists->head[key] = lists->links.count - 1;
}

static void free_lists(struct lists *lists)
{
    free(lists->head);
    free(lists->links.at);
}

/* Runs of instructions that are entered only at the top and left only at the bottom. */
struct runs {
    uint32_t count;
    uint32_t *of;    /* each instruction's */
    uint32_t *first; /* instruction of each run, and the end of the last */
    struct lists before;
};

static bool jumps(const struct instruction *in)
{
    return in->flow == FLOW_BRANCH || in->flow == FLOW_RETURN || in->flow == FLOW_EXIT;
}

static struct runs find_runs(const struct instruction *code, uint32_t count)
{
    struct runs runs = {0, vgpu_zeroed((count + 1) * sizeof *runs.of),
                        vgpu_zeroed((count + 1) * sizeof *runs.first), make_lists(count)};
    runs.of[0] = true;
    for (uint32_t i = 0; i < count; i++) {
        runs.of[i + 1] |= jumps(&code[i]) || code[i].flow == FLOW_SWITCH;
        if (code[i].flow == FLOW_BRANCH)
            runs.of[code[i].target] = true;
    }
    for (uint32_t i = 0; i < count; i++) {
        if (runs.of[i])
            runs.first[runs.count++] = i;
        runs.of[i] = runs.count - 1;
    }
    runs.first[runs.count] = count;
    for (uint32_t run = 0; run < runs.count; run++) {
        const struct instruction *last = &code[runs.first[run + 1] - 1];
        if ((!jumps(last) || last->guard != NO_GUARD) && run + 1 < runs.count)
            add(&runs.before, run + 1, run);
        if (last->flow == FLOW_BRANCH)
            add(&runs.before, runs.of[last->target], run);
        for (int64_t arm = 2; last->flow == FLOW_SWITCH && arm <= last->offset; arm++)
            add(&runs.before, run + arm, run);
    }
    return runs;
}

struct span {
    uint32_t begin, end; /* end is 0 for a register that is never named */
};

static void cover(struct span *span, uint32_t at)
{
    span->begin = span->end ? MIN(span->begin, at) : at;
    span->end = MAX(span->end, at + 1);
}

/* Lists the runs that overwrite each register, and those that read it before they do. */
static void find_mentions(const struct instruction *code, const struct runs *runs,
                          struct span *spans, struct lists *writers, struct lists *readers)
{
    for (uint32_t i = 0; i < runs->first[runs->count]; i++) {
        const struct instruction *in = &code[i];
        for (int k = 0; k <= in->inputs; k++) {
            int32_t name = k < in->inputs ? in->in[k] : in->guard;
            if (name < 0)
                continue;
            cover(&spans[name], i);
            if (!writers->head[name] || writers->links.at[writers->head[name]].value != runs->of[i])
                add(readers, name, runs->of[i]);
        }
        for (int k = 0; k < in->outputs; k++) {
            cover(&spans[in->out[k]], i);
            if (in->guard == NO_GUARD)
                add(writers, in->out[k], runs->of[i]);
        }
    }
}

/* A register is live on every path that leads back from a read to a write. */
static struct span *find_spans(const struct instruction *code, uint32_t count, uint32_t names)
{
    struct span *spans = vgpu_zeroed(names * sizeof *spans);
    struct runs runs = find_runs(code, count);
    struct lists writers = make_lists(names), readers = make_lists(names);
    find_mentions(code, &runs, spans, &writers, &readers);

    struct {
        uint32_t reached, writes; /* the name, plus one, for which each last held */
    } *marks = vgpu_zeroed(runs.count * sizeof *marks);
    VECTOR(uint32_t) work = {0};
    for (uint32_t name = 0; name < names; name++) {
        FOR_LIST(link, writers, name)
            marks[writers.links.at[link].value].writes = name + 1;
        FOR_LIST(link, readers, name)
            PUSH(work, readers.links.at[link].value);
        while (work.count) {
            uint32_t run = work.at[--work.count];
            if (marks[run].reached == name + 1)
                continue;
            marks[run].reached = name + 1;
            cover(&spans[name], runs.first[run]);
            FOR_LIST(link, runs.before, run) {
                uint32_t before = runs.before.links.at[link].value;
                cover(&spans[name], runs.first[before + 1] - 1);
                if (marks[before].writes != name + 1)
                    PUSH(work, before);
            }
        }
    }
    free(work.at);
    free(marks);
    free(runs.of);
    free(runs.first);
    free_lists(&runs.before);
    free_lists(&writers);
    free_lists(&readers);
    return spans;
}

uint32_t ptx_allocate_registers(struct instruction *code, uint32_t count, uint32_t virtual_count,
                                uint32_t first)
{
    struct span *spans = find_spans(code, count, virtual_count);
    struct lists beginning = make_lists(count + 1), ending = make_lists(count + 1);
    for (uint32_t name = 0; name < virtual_count; name++) {
        if (spans[name].end) {
            add(&beginning, spans[name].begin, name);
            add(&ending, spans[name].end, name);
        }
    }
    int32_t *renamed = vgpu_zeroed(virtual_count * sizeof *renamed);
    VECTOR(int32_t) spare = {0};
    for (uint32_t i = 0; i < count; i++) {
        FOR_LIST(link, ending, i)
            PUSH(spare, renamed[ending.links.at[link].value]);
        FOR_LIST(link, beginning, i)
            renamed[beginning.links.at[link].value] =
                spare.count ? spare.at[--spare.count] : (int32_t)first++;
        for (int k = 0; k < code[i].outputs; k++)
            code[i].out[k] = renamed[code[i].out[k]];
        for (int k = 0; k < code[i].inputs; k++)
            if (code[i].in[k] >= 0)
                code[i].in[k] = renamed[code[i].in[k]];
        if (code[i].guard != NO_GUARD)
            code[i].guard = renamed[code[i].guard];
    }
    free(spare.at);
    free(renamed);
    free(spans);
    free_lists(&beginning);
    free_lists(&ending);
    return first;
}
