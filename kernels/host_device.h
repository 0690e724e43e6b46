/* Marks a function in a header that compiles both as C and as CUDA C++, for host and GPU alike. */
#pragma once

#ifdef __CUDACC__
#define HOST_DEVICE static inline __host__ __device__
#else
#define HOST_DEVICE static inline
#endif
