// An implicit GEMM on the tensor cores, which implements a convolution and both of its gradients.
//
// An operand has `rows` and `columns`, and `address` returns a pointer to an element, or null for a zero.
// Along a row, elements are contiguous in aligned groups of `run`.

namespace wmma = nvcuda::wmma;

// A block of four warps computes one tile. These must match src/cuda/program.rs.
constexpr int TILE = 32, GEMM_THREADS = 128;
constexpr int TERMS = 64;
// Row padding that avoids shared-memory bank conflicts.
constexpr int BANK_PADDING = 8;

template <class T> struct TensorCore;

template <> struct TensorCore<half> {
    using Input = half;
    static constexpr int TERMS = 16;
    __device__ static half round(half value) { return value; }
};

template <> struct TensorCore<float> {
    using Input = wmma::precision::tf32;
    static constexpr int TERMS = 8;
    __device__ static float round(float value) { return wmma::__float_to_tf32(value); }
};

template <class T> struct RowMajor {
    const T* values;
    int rows, columns, run;

    __device__ RowMajor(const T* values, int rows, int columns) : values(values), rows(rows), columns(columns), run(columns) {}
    __device__ const T* address(int row, int column) const { return values + row * columns + column; }
};

// The im2col view of `x`: one row per pixel of `y`, holding each tap's channels. With `BACKWARD`, `x` is the
// filter's output.
template <class T, bool BACKWARD> struct Patches {
    FeatureMap<T> x, y;
    Window window;
    int rows, columns, run;

    __device__ Patches(FeatureMap<T> x, FeatureMap<T> y, Window window)
        : x(x), y(y), window(window), rows(y.pixels()), columns(window.size * window.size * x.channels), run(x.channels) {}

    __device__ int source_index(int index, int tap) const { return BACKWARD ? window.output(index, tap) : window.input(index, tap); }

    __device__ const T* address(int row, int column) const {
        if (window.size == 1 && window.stride == 1) return x.values + row * columns + column;
        Index4d pixel = y.unravel_pixel(row);
        int tap = column / run, down = source_index(pixel.y, tap / window.size), across = source_index(pixel.x, tap % window.size);
        return x.contains(down, across) ? &x(pixel.image, down, across, column % run) : nullptr;
    }
};

// An operand's tile, staged in registers on its way to shared memory. The reduction axis runs along its rows
// if `ALONG`, and otherwise down its columns.
template <class T, bool ALONG> struct TileLoader {
    static constexpr int ROWS = ALONG ? TILE : TERMS, COLUMNS = ALONG ? TERMS : TILE, PITCH = COLUMNS + BANK_PADDING;
    static constexpr int WIDE = 16 / sizeof(T), ACROSS = COLUMNS / WIDE, VECTORS = ROWS * ACROSS / GEMM_THREADS;

    struct alignas(16) Vector {
        T lanes[WIDE];
    } vectors[VECTORS];

    __device__ static int down(int vector) { return (vector * GEMM_THREADS + threadIdx.x) / ACROSS; }
    __device__ static int across() { return threadIdx.x % ACROSS * WIDE; }
    __device__ static int offset(int index, int term) { return ALONG ? index * PITCH + term : term * PITCH + index; }

    // Issues the loads without waiting for them. Out-of-bounds elements are zero.
    template <class Operand> __device__ void fetch(const Operand& operand, int first, int term) {
        auto find = [&](int vector, int lane) {
            const int row = (ALONG ? first : term) + down(vector), column = (ALONG ? term : first) + across() + lane;
            return row < operand.rows && column < operand.columns ? operand.address(row, column) : nullptr;
        };
        if (operand.run % WIDE == 0) {
#pragma unroll
            for (int vector = 0; vector < VECTORS; vector++) {
                const T* whole = find(vector, 0);
                vectors[vector] = {};
                if (whole) vectors[vector] = *reinterpret_cast<const Vector*>(whole);
            }
            return;
        }
#pragma unroll
        for (int index = 0; index < VECTORS * WIDE; index++) {
            const T* one = find(index / WIDE, index % WIDE);
            vectors[index / WIDE].lanes[index % WIDE] = one ? *one : T(0.0f);
        }
    }

    __device__ void store_shared(T* tile) {
#pragma unroll
        for (int vector = 0; vector < VECTORS; vector++) {
#pragma unroll
            for (T& lane : vectors[vector].lanes) lane = TensorCore<T>::round(lane);
            *reinterpret_cast<Vector*>(tile + down(vector) * PITCH + across()) = vectors[vector];
        }
    }
};

template <bool BY_ROWS> struct MatrixLayout { using Type = wmma::row_major; };
template <> struct MatrixLayout<false> { using Type = wmma::col_major; };

// Accumulates the terms from `first` to `end` for this block's tile, then calls `store(row, column, sum)`.
// `first` and `end` are multiples of `TERMS`, unless `end` is past the operands' last term.
template <class T, bool LEFT_ALONG, bool RIGHT_ALONG, class Left, class Right, class Store>
__device__ void gemm(const Left& left, const Right& right, int first, int end, Store store) {
    using A = TileLoader<T, LEFT_ALONG>;
    using B = TileLoader<T, RIGHT_ALONG>;
    constexpr int STEP = TensorCore<T>::TERMS;
    __shared__ __align__(32) T lefts[A::ROWS * A::PITCH];
    __shared__ __align__(32) T rights[B::ROWS * B::PITCH];
    __shared__ __align__(32) float sums[TILE * (TILE + BANK_PADDING)];
    const int top = blockIdx.x * TILE, side = blockIdx.y * TILE;
    const int warp = threadIdx.x / 32, down = warp / 2 * 16, across = warp % 2 * 16;

    wmma::fragment<wmma::accumulator, 16, 16, STEP, float> sum;
    wmma::fill_fragment(sum, 0.0f);
    A next_left;
    B next_right;
    next_left.fetch(left, top, first);
    next_right.fetch(right, side, first);
    for (int term = first; term < end; term += TERMS) {
        next_left.store_shared(lefts);
        next_right.store_shared(rights);
        __syncthreads();
        // Prefetch the next terms while these are multiplied.
        if (term + TERMS < end) {
            next_left.fetch(left, top, term + TERMS);
            next_right.fetch(right, side, term + TERMS);
        }
#pragma unroll
        for (int step = 0; step < TERMS; step += STEP) {
            wmma::fragment<wmma::matrix_a, 16, 16, STEP, typename TensorCore<T>::Input, typename MatrixLayout<LEFT_ALONG>::Type> a;
            wmma::fragment<wmma::matrix_b, 16, 16, STEP, typename TensorCore<T>::Input, typename MatrixLayout<!RIGHT_ALONG>::Type> b;
            wmma::load_matrix_sync(a, lefts + A::offset(down, step), A::PITCH);
            wmma::load_matrix_sync(b, rights + B::offset(across, step), B::PITCH);
            wmma::mma_sync(sum, a, b, sum);
        }
        __syncthreads();
    }
    wmma::store_matrix_sync(sums + down * (TILE + BANK_PADDING) + across, sum, TILE + BANK_PADDING, wmma::mem_row_major);
    __syncthreads();
    const int rows = LEFT_ALONG ? left.rows : left.columns, columns = RIGHT_ALONG ? right.rows : right.columns;
    for (int index = threadIdx.x; index < TILE * TILE; index += GEMM_THREADS) {
        const int row = index / TILE, column = index % TILE;
        if (top + row < rows && side + column < columns) store(top + row, side + column, sums[row * (TILE + BANK_PADDING) + column]);
    }
}
