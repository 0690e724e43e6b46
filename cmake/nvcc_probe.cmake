# A project that configures only with a toolkit that can build the CUDA module. nvcc.cmake runs it.
cmake_minimum_required(VERSION 3.22)
project(nvcc_probe LANGUAGES C CUDA)

find_package(CUDAToolkit REQUIRED)
foreach(library cublasLt cuda_driver cudart_static)
    if(NOT TARGET CUDA::${library})
        message(FATAL_ERROR "The CUDA toolkit lacks the library ${library}")
    endif()
endforeach()
