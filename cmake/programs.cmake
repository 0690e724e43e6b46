# The troupe program and the examples. They see the public header alone.

# jemalloc goes into programs only: a shared library that links it cannot be loaded with dlopen.
function(troupe_program name)
    add_executable(${name} ${ARGN})
    target_link_libraries(${name} PRIVATE libtroupe Threads::Threads m)
    if(NOT TROUPE_SANITIZE)
        target_link_libraries(${name} PRIVATE
            -Wl,--push-state,--no-as-needed PkgConfig::jemalloc -Wl,--pop-state)
    endif()
endfunction()

# The HTTP APIs need no server, so tests and fuzzers link them too.
file(GLOB_RECURSE api_sources CONFIGURE_DEPENDS cli/api/*.c cli/base/*.c cli/http/error.c)
add_library(troupe_api STATIC ${api_sources})
target_include_directories(troupe_api PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(troupe_api PUBLIC
    libtroupe PkgConfig::jansson PkgConfig::libedit Threads::Threads m)

file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS cli/*.c)
list(REMOVE_ITEM cli_sources ${api_sources})
troupe_program(troupe ${cli_sources})
target_link_libraries(troupe PRIVATE
    troupe_api PkgConfig::libcurl PkgConfig::libcrypto
    PkgConfig::libssl PkgConfig::libevent_core PkgConfig::libevent_openssl ${http_parser})
set(page ${PROJECT_SOURCE_DIR}/cli/server/page.html)
set_source_files_properties(cli/server/page.c PROPERTIES
    COMPILE_DEFINITIONS PAGE_FILE="${page}" OBJECT_DEPENDS ${page})

file(GLOB examples CONFIGURE_DEPENDS examples/*.c)
foreach(source ${examples})
    get_filename_component(name ${source} NAME_WE)
    troupe_program(${name} ${source})
endforeach()
