# libtroupe: one static library for each folder, which tests link directly, joined into one shared
# library that exports only the public header.

# troupe_layer(NAME FOLDERS folder... USES library...). A folder may be a pattern.
function(troupe_layer name)
    cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "FOLDERS;USES")
    list(TRANSFORM layer_FOLDERS APPEND /*.c)
    file(GLOB sources CONFIGURE_DEPENDS ${layer_FOLDERS})
    add_library(troupe_${name} STATIC ${sources})
    target_include_directories(troupe_${name} PUBLIC ${PROJECT_SOURCE_DIR})
    target_link_libraries(troupe_${name} PUBLIC ${layer_USES})
endfunction()

troupe_layer(runtime FOLDERS runtime
    USES PkgConfig::ck PkgConfig::jansson PkgConfig::libutf8proc Threads::Threads m)
troupe_layer(memory FOLDERS memory USES troupe_runtime PkgConfig::libxxhash)
# Programs, their compiler and a GPU's sizes. Both the library and the CUDA module link these.
set(cuda_free_sources kernels/cuda/attention/tile_scheduler.c kernels/cuda/experts/routes.c
    kernels/cuda/host/attention_sizes.c
    kernels/cuda/host/sizes.c kernels/cuda/host/step_builder.c)
troupe_layer(compiler FOLDERS kernels/program USES troupe_runtime)
target_sources(troupe_compiler PRIVATE ${cuda_free_sources})
troupe_layer(kernels FOLDERS kernels kernels/cpu kernels/cpu/*
    USES troupe_compiler ${CMAKE_DL_LIBS})
troupe_layer(model FOLDERS model model/* USES troupe_kernels PkgConfig::libxxhash)
troupe_layer(template FOLDERS text/template text/template/* USES troupe_runtime)
troupe_layer(tokenizer FOLDERS text/tokenizer
    USES troupe_runtime PkgConfig::libpcre2-8 PkgConfig::libxxhash)
troupe_layer(text FOLDERS text text/chat text/grammar text/grammar/* text/grammar/schema/terms
    text/reply text/reply/*
    USES troupe_template troupe_tokenizer)
troupe_layer(actors FOLDERS actors actors/* actors/scheduler/policy
    actors/remote/leader actors/remote/wire actors/remote/worker engine engine/check pipeline
    USES troupe_memory troupe_model troupe_text PkgConfig::libsodium)
target_compile_definitions(troupe_actors PRIVATE TROUPE_VERSION="${PROJECT_VERSION}")

# Whatever decides what a rank computes or says.
file(GLOB_RECURSE rank_sources CONFIGURE_DEPENDS actors/* engine/* kernels/* model/* runtime/*)
add_custom_command(OUTPUT generated/build_id.h DEPENDS ${rank_sources} VERBATIM
    COMMAND ${CMAKE_COMMAND} -DOUTPUT=generated/build_id.h "-DSOURCES=${rank_sources}"
        -P ${PROJECT_SOURCE_DIR}/cmake/build_id.cmake)
add_custom_target(build_id DEPENDS generated/build_id.h)
add_dependencies(troupe_actors build_id)
target_include_directories(troupe_actors PRIVATE ${PROJECT_BINARY_DIR}/generated)

add_library(libtroupe SHARED $<TARGET_OBJECTS:troupe_actors>)
target_link_libraries(libtroupe PRIVATE troupe_actors)
if(NOT TROUPE_SANITIZE)
    target_link_options(libtroupe PRIVATE LINKER:--no-undefined)
endif()
# Visibility covers our own code. This covers whatever else the linker takes in.
set(exports ${PROJECT_SOURCE_DIR}/packaging/exports.map)
target_link_options(libtroupe PRIVATE LINKER:--version-script=${exports})
set_target_properties(libtroupe PROPERTIES OUTPUT_NAME troupe LINKER_LANGUAGE C
    LINK_DEPENDS ${exports}
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

# The program that the library starts for each rank.
file(GLOB troupe_rank_sources CONFIGURE_DEPENDS actors/remote/troupe_rank/*.c)
add_executable(troupe-rank ${troupe_rank_sources})
target_link_libraries(troupe-rank PRIVATE troupe_actors)
add_dependencies(libtroupe troupe-rank)
