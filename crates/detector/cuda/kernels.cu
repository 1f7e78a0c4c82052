// All kernels. The forward ones are compiled twice: in f16 for inference, and in f32 for training.

#include <cuda_fp16.h>
#include <mma.h>

#ifndef EXPORT
#define EXPORT(name, ...) extern "C" __global__ void name(__VA_ARGS__)
#endif

#include "feature_map.cuh"
#include "gemm.cuh"

namespace inference {
using Real = half;
#define KERNEL(name, ...) EXPORT(name##_half, __VA_ARGS__)
#include "forward.cuh"
#include "select.cuh"
#undef KERNEL
}

namespace training {
using Real = float;
#define KERNEL(name, ...) EXPORT(name##_single, __VA_ARGS__)
#include "forward.cuh"
#include "backward.cuh"
#include "batch_norm.cuh"
#undef KERNEL
}
