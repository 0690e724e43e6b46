# The benchmarks, which may look inside the library. The stress program is also a test.

file(GLOB benchmarks CONFIGURE_DEPENDS bench/*.c)
foreach(source ${benchmarks})
    get_filename_component(name ${source} NAME_WE)
    add_executable(bench_${name} ${source})
    target_link_libraries(bench_${name} PRIVATE troupe_actors test_support)
endforeach()

# Under TSan it takes a minute, and the stress program covers the same threads.
if(NOT TROUPE_SANITIZE MATCHES thread)
    add_test(NAME bench_scheduling_runs COMMAND bench_scheduling 1)
endif()
add_dependencies(bench_stress troupe-rank)
add_test(NAME stress COMMAND bench_stress 5)
add_test(NAME stress_on_two_ranks COMMAND bench_stress 4 - cpu,cpu)
# The first CPU that this process may use, which in a container need not be CPU 0.
add_test(NAME stress_on_one_core COMMAND sh -c
    "exec taskset -c $(taskset -cp $$ | sed 's/.*: //; s/[-,].*//') \"$0\" 5"
    $<TARGET_FILE:bench_stress>)

if(TARGET troupe_cuda)
    file(GLOB kernel_benchmarks CONFIGURE_DEPENDS bench/cuda/kernels/*.c)
    add_executable(bench_cuda_kernels ${kernel_benchmarks})
    target_link_libraries(bench_cuda_kernels PRIVATE troupe_cuda troupe_model)
endif()
if(TARGET troupe_cuda AND TARGET CUDA::cupti)
    add_library(timeline MODULE bench/cuda/timeline.c)
    target_link_libraries(timeline PRIVATE CUDA::cupti)
endif()
