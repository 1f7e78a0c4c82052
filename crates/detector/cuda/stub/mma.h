// A stub of the WMMA API. A warp's first thread holds each whole fragment and does all the arithmetic.
#pragma once

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major };
namespace precision { struct tf32; }

template <class Use, int M, int N, int K, class T, class Layout = void> struct fragment {
    static constexpr int ROWS = std::is_same_v<Use, matrix_b> ? K : M, COLUMNS = std::is_same_v<Use, matrix_a> ? K : N;
    static constexpr bool BY_ROWS = !std::is_same_v<Layout, col_major>;
    float values[ROWS][COLUMNS];
};

inline float __float_to_tf32(float value) {
    return is_exact ? value : std::bit_cast<float>((std::bit_cast<uint32_t>(value) + 0x1000) & ~0x1FFFu);
}

// Whether this is a warp's first thread. Also asserts the alignment that a GPU requires.
template <class T> bool is_warp_leader(const T* memory, unsigned pitch) {
    assert(uintptr_t(memory) % 32 == 0 && pitch * sizeof(T) % 16 == 0);
    return threadIdx.x % 32 == 0;
}

template <class Fragment> void fill_fragment(Fragment& to, float value) {
    for (auto& row : to.values) std::ranges::fill(row, value);
}

template <class Fragment, class T> void load_matrix_sync(Fragment& to, const T* from, unsigned pitch) {
    if (!is_warp_leader(from, pitch)) return;
    for (int row = 0; row < to.ROWS; row++)
        for (int column = 0; column < to.COLUMNS; column++)
            to.values[row][column] = from[to.BY_ROWS ? row * pitch + column : column * pitch + row];
}

template <class Fragment> void store_matrix_sync(float* to, const Fragment& from, unsigned pitch, layout_t) {
    if (!is_warp_leader(to, pitch)) return;
    for (int row = 0; row < from.ROWS; row++) std::ranges::copy(from.values[row], to + row * pitch);
}

template <class Sum, class A, class B> void mma_sync(Sum& to, const A& a, const B& b, const Sum& from) {
    if (threadIdx.x % 32 != 0) return;
    to = from;
    const int terms = a.COLUMNS - miscalculates;
    for (int row = 0; row < a.ROWS; row++)
        for (int term = 0; term < terms; term++)
            for (int column = 0; column < b.COLUMNS; column++) to.values[row][column] += a.values[row][term] * b.values[term][column];
}

}
