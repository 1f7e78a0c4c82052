// A stub of the CUDA driver, for tests. It runs the kernels' source on the CPU, with one coroutine per thread
// of a block. It checks their results, but not their speed or freedom from data races.
//
// PICKD_CUDA_STUB=exact disables TF32 rounding, =miscalculate drops one term of every GEMM, and =die fails
// every graph launch after the first.

#include <cuda.h>
#include <ucontext.h>

#include <algorithm>
#include <bit>
#include <cassert>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

using std::min;
using Work = std::function<void()>;

static bool has_fault(std::string fault) { return getenv("PICKD_CUDA_STUB") && fault == getenv("PICKD_CUDA_STUB"); }
static const bool miscalculates = has_fault("miscalculate"), is_exact = has_fault("exact");

static struct Index { unsigned x, y, z; } threadIdx, blockIdx, blockDim, gridDim;
static ucontext_t scheduler;
static struct Thread { ucontext_t context; bool ended; alignas(16) char stack[1 << 15]; } threads[1024];
static const Work* running;

static void __syncthreads() { swapcontext(&threads[threadIdx.x].context, &scheduler); }
static float atomicAdd(float* to, float value) { return (*to += value) - value; }

// For each kernel name, a function that copies the arguments and returns the body of one thread.
static std::map<std::string, std::function<Work(void**)>> kernels;

template <class... Arg> static bool register_kernel(const char* name, void (*kernel)(Arg...)) {
    kernels[name] = [=](void** args) -> Work {
        return [=, copied = std::tuple<Arg...>{*static_cast<Arg*>(*args++)...}] { std::apply(kernel, copied); };
    };
    return true;
}

#define __device__
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))
#define EXPORT(name, ...) static void name(__VA_ARGS__); static bool name##_is = register_kernel(#name, name); static void name(__VA_ARGS__)
#include "../kernels.cu"

// Runs a thread up to its next barrier. Returns whether it has finished.
static bool resume(unsigned index, bool starts) {
    Thread& thread = threads[threadIdx.x = index];
    if (starts) {
        getcontext(&thread.context);
        thread.context.uc_stack = {thread.stack, 0, sizeof thread.stack};
        thread.context.uc_link = &scheduler;
        thread.ended = false;
        makecontext(&thread.context, [] { (*running)(); threads[threadIdx.x].ended = true; }, 0);
    }
    swapcontext(&scheduler, &thread.context);
    return thread.ended;
}

static void run_block(const Work& work) {
    running = &work;
    // A kernel without barriers needs no more coroutines.
    if (resume(0, true)) {
        for (threadIdx.x = 1; threadIdx.x < blockDim.x; threadIdx.x++) work();
        return;
    }
    for (bool starts = true, ended = false;; starts = false, ended = resume(0, false)) {
        for (unsigned index = 1; index < blockDim.x; index++) assert(resume(index, starts) == ended);
        if (ended) return;
    }
}

struct CUgraph_st { std::vector<Work> nodes; };
struct CUgraphExec_st { std::vector<Work> nodes; };
struct CUstream_st { CUgraph capture; };

static CUresult submit(CUstream stream, Work work) {
    static std::recursive_mutex device;
    std::lock_guard lock(device);
    stream->capture ? stream->capture->nodes.push_back(work) : work();
    return CUDA_SUCCESS;
}

static CUresult success(auto) { return CUDA_SUCCESS; }
static CUresult uncaptured(CUstream stream, Work work) { return stream->capture ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : submit(stream, work); }
static const CUcontext CONTEXT = CUcontext(1);

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult, const char** text) { return success(*text = "injected failure of the driver stub"); }
CUresult cuDeviceGet(CUdevice* device, int) { return success(*device = 0); }
CUresult cuDeviceGetName(char* name, int len, CUdevice) { return success(strncpy(name, "stub", len)); }
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute, CUdevice) { return success(*value = 0); }
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { return success(*context = CONTEXT); }
CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext* context) { return success(*context = CONTEXT); }
CUresult cuCtxSynchronize() { return CUDA_SUCCESS; }
CUresult cuModuleLoadData(CUmodule* module, const void*) { return success(*module = CUmodule(1)); }
CUresult cuModuleUnload(CUmodule) { return CUDA_SUCCESS; }
CUresult cuStreamCreate(CUstream* stream, unsigned) { return success(*stream = new CUstream_st{}); }
CUresult cuStreamDestroy(CUstream stream) { return delete stream, CUDA_SUCCESS; }
CUresult cuStreamSynchronize(CUstream stream) { return uncaptured(stream, [] {}); }
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) { return success(stream->capture = new CUgraph_st); }
CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) { return *graph = stream->capture, success(stream->capture = nullptr); }
CUresult cuGraphInstantiateWithFlags(CUgraphExec* to, CUgraph from, unsigned long long) { return success(*to = new CUgraphExec_st{from->nodes}); }
CUresult cuGraphDestroy(CUgraph graph) { return delete graph, CUDA_SUCCESS; }
CUresult cuGraphExecDestroy(CUgraphExec graph) { return delete graph, CUDA_SUCCESS; }
CUresult cuMemFree(CUdeviceptr memory) { return free((void*)memory), CUDA_SUCCESS; }
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t len, CUstream on) { return submit(on, [=] { memset((void*)to, value, len); }); }
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t len, CUstream on) { return uncaptured(on, [=] { memcpy((void*)to, from, len); }); }
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t len, CUstream on) { return uncaptured(on, [=] { memcpy(to, (void*)from, len); }); }

// New memory is filled with NaNs, so that an uninitialised read changes the result.
CUresult cuMemAlloc(CUdeviceptr* memory, size_t len) {
    return len ? success(*memory = CUdeviceptr(memset(aligned_alloc(256, len), 0xFF, len))) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char* name) {
    return kernels.contains(name) ? success(*function = CUfunction(&kernels[name])) : CUDA_ERROR_NOT_FOUND;
}

CUresult cuLaunchKernel(CUfunction function, unsigned across, unsigned down, unsigned deep, unsigned block, unsigned, unsigned,
                        unsigned, CUstream stream, void** args, void**) {
    if (across * down * deep == 0 || down > 65535 || deep > 65535 || block > 1024) return CUDA_ERROR_INVALID_VALUE;
    return submit(stream, [=, work = (*reinterpret_cast<std::function<Work(void**)>*>(function))(args)] {
        gridDim = {across, down, deep}, blockDim = {block, 1, 1};
        for (unsigned index = 0; index < across * down * deep; index++) {
            blockIdx = {index % across, index / across % down, index / across / down};
            run_block(work);
        }
    });
}

CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
    static int launches = 0;
    if (launches++ > 0 && has_fault("die")) return CUDA_ERROR_LAUNCH_FAILED;
    return submit(stream, [=] { for (auto& node : graph->nodes) node(); });
}
