/* Stands for `extern "C"` in a mutant's kernels. All but the one that KEEP_<name> marks become
 * templates that nothing uses, so they cost no time to compile. */
#define MUTANT_LINKAGE(name) MUTANT_PASTE(name)
#define MUTANT_PASTE(name) MUTANT_CHOOSE(KEEP_##name, template <int>, )
#define MUTANT_CHOOSE(...) MUTANT_SECOND(__VA_ARGS__)
#define MUTANT_SECOND(first, second, ...) second
#define MUTANT_KEPT , extern "C"
