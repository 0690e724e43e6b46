# One Criterion program for each folder of tests/, which mirrors the source tree.

enable_testing()

file(GLOB support_sources CONFIGURE_DEPENDS tests/support/*.c)
add_library(test_support STATIC ${support_sources})
target_link_libraries(test_support PUBLIC troupe_runtime)

# Assertions expand to so much code that optimizing it fully takes longer than running it.
file(GLOB_RECURSE test_sources tests/*_test.c)
set_source_files_properties(${test_sources} PROPERTIES COMPILE_OPTIONS -O1)

# Criterion cannot map its memory under TSan.
function(criterion_test_add name)
    if(TROUPE_SANITIZE MATCHES thread)
        set_target_properties(test_${name} PROPERTIES EXCLUDE_FROM_ALL ON)
    else()
        add_test(NAME ${name} COMMAND test_${name})
    endif()
endfunction()

function(troupe_test layer folder)
    file(GLOB sources CONFIGURE_DEPENDS tests/${folder}/*.c)
    add_executable(test_${layer} ${sources})
    target_link_libraries(test_${layer} PRIVATE test_support troupe_${layer} PkgConfig::criterion)
    criterion_test_add(${layer})
endfunction()

troupe_test(runtime runtime)
troupe_test(memory memory)
troupe_test(kernels kernels)
troupe_test(model model)
troupe_test(template text/template)
troupe_test(tokenizer text/tokenizer)
troupe_test(text text)
troupe_test(actors actors)

# The program's code cannot link the library's internals, as both use some of the same names.
file(GLOB api_tests CONFIGURE_DEPENDS tests/api/*.c)
add_executable(test_api ${api_tests})
target_link_libraries(test_api PRIVATE troupe_api PkgConfig::criterion)
criterion_test_add(api)

file(GLOB pipeline_tests CONFIGURE_DEPENDS tests/pipeline/*_test.c)
add_executable(test_pipeline ${pipeline_tests} tests/pipeline/rig.c tests/actors/fixture.c)
target_link_libraries(test_pipeline PRIVATE test_support libtroupe PkgConfig::criterion)
criterion_test_add(pipeline)
add_executable(pipeline_stress tests/pipeline/stress.c)
target_link_libraries(pipeline_stress PRIVATE test_support libtroupe)
add_test(NAME stress_on_pipelines COMMAND pipeline_stress 25)

add_library(fake_gpu MODULE tests/ranks/fakes/gpu.c)
target_compile_definitions(fake_gpu PRIVATE ${interface_definition})
target_link_libraries(fake_gpu PRIVATE troupe_kernels)
add_library(faulty_nccl MODULE tests/ranks/fakes/faulty_nccl.c)
target_link_libraries(faulty_nccl PRIVATE troupe_runtime ${CMAKE_DL_LIBS})
add_executable(gpu_host tests/ranks/fakes/host.c)
target_link_libraries(gpu_host PRIVATE libtroupe ${CMAKE_DL_LIBS})
file(GLOB scenario_sources CONFIGURE_DEPENDS tests/host/*.c)
add_executable(host_scenarios ${scenario_sources})
target_include_directories(host_scenarios PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(host_scenarios PRIVATE libtroupe Threads::Threads m ${CMAKE_DL_LIBS})

# No fuzzer runs the AVX kernels, which take minutes to instrument.
if(TROUPE_SANITIZE MATCHES fuzzer)
    file(GLOB avx_kernels kernels/cpu/simd/simd_avx*.c)
    set_source_files_properties(${avx_kernels} PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)
endif()

# Without libFuzzer its targets are only compiled, which keeps them from rotting.
file(GLOB fuzzers CONFIGURE_DEPENDS tests/fuzz/*.c)
foreach(source ${fuzzers})
    get_filename_component(name ${source} NAME_WE)
    if(TROUPE_SANITIZE MATCHES fuzzer)
        add_executable(fuzz_${name} ${source})
        target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    else()
        add_library(fuzz_${name} OBJECT ${source})
    endif()
    if(name STREQUAL request)
        target_link_libraries(fuzz_${name} PRIVATE troupe_api)
    else()
        target_link_libraries(fuzz_${name} PRIVATE test_support troupe_actors)
    endif()
endforeach()
