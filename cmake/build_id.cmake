# Run with -P: writes OUTPUT, a header with a hash of SOURCES. Ranks compare it when they join.

set(hash "")
foreach(source ${SOURCES})
    file(SHA1 ${source} source_hash)
    string(SHA1 hash "${hash}${source_hash}")
endforeach()
string(SUBSTRING ${hash} 0 12 hash)
file(WRITE ${OUTPUT} "#define TROUPE_BUILD_ID \"${hash}\"\n")
