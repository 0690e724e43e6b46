# CPack's settings, for a tarball that runs from anywhere and for a .deb.

set(CPACK_GENERATOR TGZ DEB)
set(CPACK_PACKAGE_FILE_NAME troupe-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_VENDOR Troupe)
set(CPACK_PACKAGE_CONTACT "The Troupe project" CACHE STRING "The maintainer that the .deb names")
set(CPACK_PACKAGE_DESCRIPTION "\
Troupe runs Hugging Face checkpoints on a CPU or on NVIDIA GPUs. This package
holds the C library, its headers, and the troupe program. NVIDIA's driver and
libraries are needed only for a GPU, and are loaded only then.")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_COMPRESSION_TYPE xz)
# CPack can generate these two files, but then warns that the CUDA module has no soname.
set(control ${PROJECT_BINARY_DIR}/generated/control)
# A minor version may enlarge a struct, so a program needs the one that it was built against.
math(EXPR next_minor "${PROJECT_VERSION_MINOR} + 1")
file(WRITE ${control}/shlibs "libtroupe ${PROJECT_VERSION_MAJOR} troupe (>= ${PROJECT_VERSION}), "
    "troupe (<< ${PROJECT_VERSION_MAJOR}.${next_minor})\n")
file(WRITE ${control}/triggers "activate-noawait ldconfig\n")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${control}/shlibs ${control}/triggers)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_PRE_BUILD_SCRIPTS ${PROJECT_SOURCE_DIR}/cmake/debian.cmake)

include(CPack)
