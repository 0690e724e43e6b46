# libtroupe-cuda.so: the CUDA back end, which the library loads when a GPU is wanted.

# The library refuses a module that was built against other versions of the headers they share.
set(shared_headers include/troupe.h kernels/activation.h kernels/collective.h kernels/cuda/module.h
    kernels/device.h kernels/dtype.h kernels/plan.h kernels/program.h kernels/quantized.h
    kernels/range.h kernels/rope.h kernels/routing.h kernels/tensor.h kernels/window.h
    runtime/arena.h runtime/error.h runtime/log.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${shared_headers})
set(interface_hash "")
foreach(header ${shared_headers})
    file(SHA1 ${PROJECT_SOURCE_DIR}/${header} header_hash)
    string(SHA1 interface_hash "${interface_hash}${header_hash}")
endforeach()
string(SUBSTRING ${interface_hash} 0 8 interface_hash)
set(interface_definition TROUPE_INTERFACE="${PROJECT_VERSION}+${interface_hash}")
set_source_files_properties(kernels/backend.c kernels/cuda/host/device.c PROPERTIES
    COMPILE_DEFINITIONS ${interface_definition})

# The driver does not run under sanitizers.
if(NOT TROUPE_CUDA OR TROUPE_SANITIZE)
    return()
endif()
include(${CMAKE_CURRENT_LIST_DIR}/nvcc.cmake)
nvcc_check(nvcc_fault)
if(nvcc_fault)
    message(WARNING "This build runs on the CPU only, as ${nvcc_fault}\n"
        "For a GPU, name a working nvcc ${least_nvcc_version} or later with -DCMAKE_CUDA_COMPILER, "
        "and if it rejects the system's g++, another with -DCMAKE_CUDA_HOST_COMPILER. "
        "-DTROUPE_CUDA=OFF silences this warning.")
    return()
elseif(NOT CMAKE_CUDA_COMPILER)
    message(STATUS "nvcc was not found, so this build runs on the CPU only")
    return()
endif()

# Later GPUs compile the last one's PTX.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(default_architectures 75-real 80-real 90)
    execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE gpu_codes)
    if(gpu_codes MATCHES sm_70) # CUDA 13 dropped it
        list(PREPEND default_architectures 70-real)
    endif()
    set(CMAKE_CUDA_ARCHITECTURES ${default_architectures})
endif()
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)

file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
    kernels/cuda/*.c kernels/cuda/*.cu)
list(REMOVE_ITEM cuda_sources ${cuda_free_sources})
# Apart from the module, so that the kernels' benchmark can link it too.
add_library(troupe_cuda OBJECT ${cuda_sources})
target_link_libraries(troupe_cuda PUBLIC troupe_compiler CUDA::cublasLt CUDA::cuda_driver
    CUDA::cudart_static ${CMAKE_DL_LIBS})

# Without contraction, one formula rounds alike in every kernel that holds it.
set(cuda_flags -fmad=false -Xcompiler=-Wall,-Wextra)
# Hopper's machine code is built for sm_90a, which adds wgmma. Older CMakes cannot spell that.
set(architectures ${CMAKE_CUDA_ARCHITECTURES})
if(90 IN_LIST architectures OR 90-real IN_LIST architectures)
    list(TRANSFORM architectures REPLACE "^90(-real)?$" 90-virtual)
    list(APPEND cuda_flags -gencode=arch=compute_90a,code=sm_90a)
endif()
# Of all the code that Ada shares with Ampere, only the FP8 product has an instruction to gain.
if(DEFINED default_architectures)
    set_source_files_properties(kernels/cuda/gemm/gemm_fp8.cu PROPERTIES
        COMPILE_OPTIONS -gencode=arch=compute_89,code=sm_89)
endif()
if(TROUPE_WERROR)
    list(APPEND cuda_flags -Werror=all-warnings -Xcompiler=-Werror)
endif()
set_target_properties(troupe_cuda PROPERTIES CUDA_STANDARD 17 CUDA_STANDARD_REQUIRED ON
    CUDA_VISIBILITY_PRESET hidden CUDA_ARCHITECTURES "${architectures}")
target_compile_options(troupe_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${cuda_flags}>")

add_library(troupe-cuda MODULE)
target_link_libraries(troupe-cuda PRIVATE troupe_cuda)
set_target_properties(troupe-cuda PROPERTIES LINKER_LANGUAGE CUDA
    BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH ${CUDAToolkit_LIBRARY_DIR})
# The static runtime stays private, so the host program may link another.
target_link_options(troupe-cuda PRIVATE LINKER:--exclude-libs,ALL,--as-needed,--no-undefined)

# Whatever links the loader gets the module beside it.
add_dependencies(troupe_kernels troupe-cuda)
