# libtroupe-cuda.so: the CUDA back end, which the library loads when a GPU is wanted.

# The library refuses a module that was built against other versions of the headers they share.
set(shared_headers include/troupe.h kernels/cuda/module.h kernels/device.h kernels/dtype.h
    kernels/plan.h runtime/error.h runtime/log.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${shared_headers})
set(interface_hash "")
foreach(header ${shared_headers})
    file(SHA1 ${PROJECT_SOURCE_DIR}/${header} header_hash)
    string(SHA1 interface_hash "${interface_hash}${header_hash}")
endforeach()
string(SUBSTRING ${interface_hash} 0 8 interface_hash)
set_source_files_properties(kernels/backend.c kernels/cuda/device.c PROPERTIES
    COMPILE_DEFINITIONS TROUPE_INTERFACE="${PROJECT_VERSION}+${interface_hash}")
