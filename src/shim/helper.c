/* The helper library is only there for its DT_AUXILIARY entry: see names.h. */
typedef int nuna_shim_helper_is_empty;
