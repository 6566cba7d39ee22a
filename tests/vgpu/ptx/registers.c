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

static struct lists find_predecessors(const struct instruction *code, uint32_t count)
{
    struct lists before = make_lists(count + 1);
    for (uint32_t i = 0; i < count; i++) {
        const struct instruction *in = &code[i];
        bool leaves = in->flow == FLOW_BRANCH || in->flow == FLOW_RETURN || in->flow == FLOW_EXIT;
        if (!leaves || in->guard != NO_GUARD)
            add(&before, i + 1, i);
        if (in->flow == FLOW_BRANCH)
            add(&before, in->target, i);
        for (int64_t arm = 1; in->flow == FLOW_SWITCH && arm <= in->offset; arm++)
            add(&before, i + arm, i);
    }
    return before;
}

static bool overwrites(const struct instruction *in, uint32_t name)
{
    for (int i = 0; i < in->outputs; i++)
        if (in->out[i] == (int32_t)name)
            return in->guard == NO_GUARD;
    return false;
}

struct span {
    uint32_t begin, end; /* end is 0 for a register that is never named */
};

static void cover(struct span *span, uint32_t at)
{
    span->begin = span->end ? MIN(span->begin, at) : at;
    span->end = MAX(span->end, at + 1);
}

/* A register is live on every path that leads back from a use to a write. */
static struct span *find_spans(const struct instruction *code, uint32_t count, uint32_t names)
{
    struct span *spans = vgpu_zeroed(names * sizeof *spans);
    struct lists uses = make_lists(names), before = find_predecessors(code, count);
    for (uint32_t i = 0; i < count; i++) {
        for (int k = 0; k < code[i].outputs; k++)
            cover(&spans[code[i].out[k]], i);
        for (int k = 0; k < code[i].inputs; k++)
            if (code[i].in[k] >= 0)
                add(&uses, code[i].in[k], i);
        if (code[i].guard != NO_GUARD)
            add(&uses, code[i].guard, i);
    }
    uint32_t *visited_by = vgpu_zeroed(count * sizeof *visited_by);
    VECTOR(uint32_t) work = {0};
    for (uint32_t name = 0; name < names; name++) {
        FOR_LIST(use, uses, name)
            PUSH(work, uses.links.at[use].value);
        while (work.count) {
            uint32_t at = work.at[--work.count];
            if (visited_by[at] == name + 1)
                continue;
            visited_by[at] = name + 1;
            cover(&spans[name], at);
            FOR_LIST(edge, before, at)
                if (!overwrites(&code[before.links.at[edge].value], name))
                    PUSH(work, before.links.at[edge].value);
        }
    }
    free(work.at);
    free(visited_by);
    free_lists(&uses);
    free_lists(&before);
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
