target_sources(nuna_backend_cuda PRIVATE nvml.c probe.c probe_machine.c probe_sampler.c)
nunacoll_embed_kernels(nuna_backend_cuda nuna_probe_kernels ${PROJECT_SOURCE_DIR}/src/kernels/probe.cu)
