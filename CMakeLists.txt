cmake_minimum_required(VERSION 3.22)

# The public header holds the version.
file(STRINGS include/troupe.h version REGEX "^#define TROUPE_VERSION_(MAJOR|MINOR|PATCH) ")
list(TRANSFORM version REPLACE ".* " "")
list(JOIN version . version)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS include/troupe.h)
project(troupe VERSION ${version} LANGUAGES C
    DESCRIPTION "LLM inference runtime for services to embed")

option(TROUPE_CUDA "Build the CUDA module if nvcc is found" ON)
option(TROUPE_TESTS "Build the tests and benchmarks" OFF)
option(TROUPE_WERROR "Treat warnings as errors" OFF)
set(TROUPE_SANITIZE "" CACHE STRING "Sanitizers: address,undefined or thread")

include(cmake/compiler.cmake)
include(cmake/dependencies.cmake)
include(cmake/library.cmake)
include(cmake/cuda.cmake)
include(cmake/programs.cmake)
include(cmake/install.cmake)
include(cmake/package.cmake)
if(TROUPE_TESTS)
    include(cmake/tests.cmake)
    include(cmake/simulator.cmake)
    include(cmake/bench.cmake)
endif()
