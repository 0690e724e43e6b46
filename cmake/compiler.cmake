# Language level, warnings and sanitizers for all host code.

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

# Contraction would let the compiler round one formula differently in two places.
set(c_flags -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla -ffp-contract=off)
if(TROUPE_WERROR)
    list(APPEND c_flags -Werror)
endif()
if(TROUPE_SANITIZE)
    list(APPEND c_flags -fsanitize=${TROUPE_SANITIZE} -fno-sanitize-recover=all
         -fno-omit-frame-pointer -g1)
    add_link_options(-fsanitize=${TROUPE_SANITIZE})
endif()
# The kernels' tiles enter and leave scope in inner loops, where a call to mark them costs a quarter
# of the time. This marks them inline.
if(TROUPE_SANITIZE MATCHES address AND CMAKE_C_COMPILER_ID STREQUAL GNU)
    list(APPEND c_flags --param=use-after-scope-direct-emission-threshold=4096)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C>:${c_flags}>")
add_compile_definitions($<$<COMPILE_LANGUAGE:C>:_GNU_SOURCE>)
include_directories(${PROJECT_SOURCE_DIR}/include)
