// The gradients of the forward kernels. Each accumulates into its output, since a feature map or a weight may
// have several consumers.

// The weights as a matrix with one row per input channel, holding each tap's weights to the outputs.
struct TransposedWeights {
    const float* weights;
    int rows, columns, run;

    __device__ const float* address(int row, int column) const { return weights + (column / run * rows + row) * run + column % run; }
};

KERNEL(conv2d_input_gradient, Map dy, Window window, const float* weights, Map dx) {
    const Patches<float, true> patches(dy, dx, window);
    const TransposedWeights transposed{weights, dx.channels, patches.columns, dy.channels};
    gemm<float, true, true>(patches, transposed, 0, patches.columns, [&](int pixel, int channel, float sum) {
        dx[pixel * dx.channels + channel] += sum;
    });
}

// The grid's z axis partitions the pixels (split-K).
KERNEL(conv2d_weight_gradient, Map x, Window window, Map dy, float* dw) {
    const Patches<float, false> patches(x, dy, window);
    const int partition_len = ((dy.pixels() - 1) / (gridDim.z * TERMS) + 1) * TERMS, first = blockIdx.z * partition_len;
    const RowMajor<float> gradients(dy.values, dy.pixels(), dy.channels);
    gemm<float, false, false>(patches, gradients, first, min(first + partition_len, dy.pixels()), [&](int tap, int channel, float sum) {
        atomicAdd(&dw[tap * dy.channels + channel], sum);
    });
}

KERNEL(depthwise_input_gradient, Map dy, Window window, const float* weights, Map dx) {
    THREAD_INDEX(index, dx.len());
    const Index4d to = dx.unravel(index);
    float sum = 0.0f;
    for (int row = 0; row < window.size; row++) {
        const int down = window.output(to.y, row);
        if (!dy.contains(down, 0)) continue;
        for (int column = 0; column < window.size; column++) {
            const int across = window.output(to.x, column), tap = row * window.size + column;
            if (dy.contains(0, across)) sum += dy(to.image, down, across, to.channel) * weights[tap * dx.channels + to.channel];
        }
    }
    dx[index] += sum;
}

KERNEL(depthwise_weight_gradient, Map x, Window window, Map dy, float* dw) {
    const int weights = window.size * window.size * x.channels;
    THREAD_INDEX(index, weights * rows(dy));
    const int channel = index % x.channels, tap = index % weights / x.channels, row = index / weights;
    const int down = window.input(row % dy.height, tap / window.size);
    if (!x.contains(down, 0)) return;
    float sum = 0.0f;
    for_each_in_row(dy, row, [&](int pixel) {
        const int across = window.input(pixel - row * dy.width, tap % window.size);
        const float input = x.contains(0, across) ? x(row / dy.height, down, across, channel) : 0.0f;
        sum += input * dy[pixel * dy.channels + channel];
    });
    atomicAdd(&dw[index % weights], sum);
}

KERNEL(bias_gradient, Map dy, float* d_bias) {
    THREAD_INDEX(index, dy.channels * rows(dy));
    float sum = 0.0f;
    for_each_in_row(dy, index / dy.channels, [&](int pixel) { sum += dy[pixel * dy.channels + index % dy.channels]; });
    atomicAdd(&d_bias[index % dy.channels], sum);
}

// Routes each output's gradient to the first maximal input of its window.
KERNEL(max_pool_gradient, Map x, Window window, Map y, Map dy, Map dx) {
    THREAD_INDEX(index, y.len());
    bool claimed = false;
    window.for_each_tap(x, y.unravel(index), [&](int, float& value) {
        if (!claimed && value == y[index]) atomicAdd(&dx[int(&value - x.values)], dy[index]);
        claimed |= value == y[index];
    });
}

KERNEL(upsample_gradient, Map dy, Map dx) {
    THREAD_INDEX(index, dx.len());
    const Index4d to = dx.unravel(index);
    for (int copy = 0; copy < 4; copy++) dx[index] += dy(to.image, 2 * to.y + copy / 2, 2 * to.x + copy % 2, to.channel);
}

KERNEL(sum_gradient, Map a, Map b, Activation activation, Map dy, Map da, Map db) {
    THREAD_INDEX(index, dy.len());
    const float gradient = dy[index] * activation_derivative(activation, a[index] + (b.values ? b[index] : 0.0f));
    da[index] += gradient;
    if (b.values) db[index] += gradient;
}

KERNEL(concat_gradient, Map x, const float* weight, int first, Map dy, Map dx, float* d_weight) {
    THREAD_INDEX(index, x.channels * rows(x));
    float sum = 0.0f;
    for_each_in_row(x, index / x.channels, [&](int pixel) {
        const int offset = pixel * x.channels + index % x.channels;
        const float gradient = dy[pixel * dy.channels + first + index % x.channels];
        dx[offset] += gradient * (weight ? *weight : 1.0f);
        sum += gradient * x[offset];
    });
    if (weight) atomicAdd(d_weight, sum);
}

KERNEL(reduce_gradient, Map x, int is_max, Map y, Map dy, Map dx) {
    THREAD_INDEX(index, x.len());
    const Index4d position = x.unravel(index);
    dx[index] += dy.broadcast_at(position) * (is_max ? float(x[index] == y.broadcast_at(position)) : 1.0f / (x.len() / y.len()));
}

KERNEL(scale_gradient, Map x, Map factors, Map dy, Map dx, Map d_factors) {
    THREAD_INDEX(index, factors.len());
    float sum = 0.0f;
    x.for_each_broadcast(factors, factors.unravel(index), [&](int from) {
        dx[from] += dy[from] * factors[index];
        sum += dy[from] * x[from];
    });
    d_factors[index] += sum;
}

KERNEL(channel_filter_gradient, Map x, const float* taps, int size, Map dy, Map dx, float* d_taps) {
    THREAD_INDEX(index, dy.len());
    for_each_channel_tap(x, index, size, [&](int tap, int from) {
        atomicAdd(&dx[from], taps[tap] * dy[index]);
        atomicAdd(&d_taps[tap], x[from] * dy[index]);
    });
}
