# System libraries. scripts/packages lists the Debian and Ubuntu packages that hold them.

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)

foreach(name ck jansson libpcre2-8 libutf8proc libxxhash libsodium libcurl libcrypto libssl
        libedit libevent_core libevent_openssl jemalloc)
    pkg_check_modules(${name} REQUIRED IMPORTED_TARGET ${name})
endforeach()
find_library(http_parser http_parser REQUIRED) # it has no .pc file
if(TROUPE_TESTS)
    pkg_check_modules(criterion REQUIRED IMPORTED_TARGET criterion)
endif()
