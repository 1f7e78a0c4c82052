// NHWC feature maps, and helpers that all kernels share.

struct Index4d {
    int image, y, x, channel;
};

// The layout must match `Arg::from` in src/cuda/program.rs.
template <class T> struct FeatureMap {
    T* values;
    int batch, height, width, channels;

    __device__ int pixels() const { return batch * height * width; }
    __device__ int len() const { return pixels() * channels; }
    __device__ bool contains(int y, int x) const { return y >= 0 && y < height && x >= 0 && x < width; }
    __device__ Index4d unravel_pixel(int index) const { return {index / (height * width), index / width % height, index % width, 0}; }

    __device__ Index4d unravel(int index) const {
        Index4d found = unravel_pixel(index / channels);
        found.channel = index % channels;
        return found;
    }

    __device__ T& operator[](int index) const { return values[index]; }
    __device__ T& operator()(int image, int y, int x, int channel) const {
        return values[((image * height + y) * width + x) * channels + channel];
    }

    // The value that broadcasts to `index` of a larger map. Each dimension equals that map's, or is 1.
    __device__ T& broadcast_at(Index4d index) const {
        return (*this)(index.image, min(index.y, height - 1), min(index.x, width - 1), min(index.channel, channels - 1));
    }

    // Calls `visit` with the offset of each value of this map to which `small` broadcasts its value at
    // `index`.
    template <class Visit> __device__ void for_each_broadcast(const FeatureMap& small, Index4d index, Visit visit) const {
        for (int y = index.y; y <= index.y + height - small.height; y++)
            for (int x = index.x; x <= index.x + width - small.width; x++)
                for (int channel = index.channel; channel <= index.channel + channels - small.channels; channel++)
                    visit(int(&(*this)(index.image, y, x, channel) - values));
    }
};

// A square window with "same" padding: only its stride reduces the output size.
struct Window {
    int size, stride;

    __device__ int border() const { return (size - 1) / 2; }
    __device__ int input(int output, int tap) const { return output * stride + tap - border(); }

    // The output whose `tap` reads `input`, or -1. The stride is 1 or 2, so a shift replaces the division.
    __device__ int output(int input, int tap) const {
        int start = input + border() - tap;
        return start >= 0 && (start & (stride - 1)) == 0 ? start >> (stride - 1) : -1;
    }

    // Calls `visit(tap, value)` for each in-bounds tap of the output at `index`.
    template <class T, class Visit> __device__ void for_each_tap(const FeatureMap<T>& x, Index4d index, Visit visit) const {
        for (int row = 0; row < size; row++)
            for (int column = 0; column < size; column++) {
                int down = input(index.y, row), across = input(index.x, column);
                if (x.contains(down, across)) visit(row * size + column, x(index.image, down, across, index.channel));
            }
    }
};

// In the order of `Activation` in src/kernels/activation.rs.
enum Activation { LINEAR, RELU, SILU, SIGMOID, HARD_SWISH };

__device__ inline float sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }

__device__ inline float activate(Activation activation, float x) {
    switch (activation) {
    case RELU: return fmaxf(x, 0.0f);
    case SILU: return x * sigmoid(x);
    case SIGMOID: return sigmoid(x);
    case HARD_SWISH: return x * fminf(fmaxf(x / 6.0f + 0.5f, 0.0f), 1.0f);
    default: return x;
    }
}

__device__ inline float activation_derivative(Activation activation, float x) {
    switch (activation) {
    case RELU: return x > 0.0f;
    case SILU: return sigmoid(x) * (1.0f + x * sigmoid(-x));
    case SIGMOID: return sigmoid(x) * sigmoid(-x);
    case HARD_SWISH: return fabsf(x) < 3.0f ? x / 3.0f + 0.5f : float(x > 0.0f);
    default: return 1.0f;
    }
}

// Declares `index` as this thread's global index, and returns if it is not below `count`.
#define THREAD_INDEX(index, count)                                   \
    const int index = blockIdx.x * blockDim.x + threadIdx.x; \
    if (index >= (count)) return

// A reduction over all pixels uses one thread per row of each image.
template <class T> __device__ int rows(const FeatureMap<T>& map) { return map.batch * map.height; }

template <class T, class Visit> __device__ void for_each_in_row(const FeatureMap<T>& map, int row, Visit visit) {
#pragma unroll 6
    for (int x = 0; x < map.width; x++) visit(row * map.width + x);
}
