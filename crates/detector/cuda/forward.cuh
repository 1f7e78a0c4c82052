// One forward kernel per layer type. Feature maps and filter weights are `Real`; accumulation is always in
// f32. An optional pointer or feature map is null when absent.

using Map = FeatureMap<Real>;

// Resizes and normalises images with the filters of src/kernels/preprocess.rs. `colors` holds the three
// means, then the three standard deviations.
KERNEL(preprocess, FeatureMap<unsigned char> rgb, const int* first_columns, FeatureMap<float> across, const int* first_rows, FeatureMap<float> down, const float* colors, Map y) {
    THREAD_INDEX(index, y.len());
    const Index4d to = y.unravel(index);
    float intensity = colors[to.channel];
    if (to.x < across.width && to.y < down.width) {
        intensity = 0.0f;
        for (int row = 0; row < down.channels; row++)
            for (int column = 0; column < across.channels; column++)
                intensity += down(0, 0, to.y, row) * across(0, 0, to.x, column) *
                         rgb(to.image, first_rows[to.y] + row, first_columns[to.x] + column, to.channel);
    }
    y[index] = (intensity - colors[to.channel]) / colors[3 + to.channel];
}

__device__ inline void apply_epilogue(float sum, const float* bias, Activation activation, Map residual, Map y, int index, int channel) {
    y[index] = activate(activation, sum + (bias ? bias[channel] : 0.0f)) + (residual.values ? float(residual[index]) : 0.0f);
}

KERNEL(conv2d, Map x, Window window, const Real* weights, const float* bias, Activation activation, Map residual, Map y) {
    const Patches<Real, false> patches(x, y, window);
    const RowMajor<Real> filters(weights, patches.columns, y.channels);
    gemm<Real, true, false>(patches, filters, 0, patches.columns, [&](int pixel, int channel, float sum) {
        apply_epilogue(sum, bias, activation, residual, y, pixel * y.channels + channel, channel);
    });
}

KERNEL(depthwise, Map x, Window window, const Real* weights, const float* bias, Activation activation, Map residual, Map y) {
    THREAD_INDEX(index, y.len());
    const Index4d to = y.unravel(index);
    float sum = 0.0f;
    window.for_each_tap(x, to, [&](int tap, Real& value) { sum += float(value) * float(weights[tap * y.channels + to.channel]); });
    apply_epilogue(sum, bias, activation, residual, y, index, to.channel);
}

KERNEL(max_pool, Map x, Window window, Map y) {
    THREAD_INDEX(index, y.len());
    float maximum = -INFINITY;
    window.for_each_tap(x, y.unravel(index), [&](int, Real& value) { maximum = fmaxf(maximum, float(value)); });
    y[index] = maximum;
}

KERNEL(upsample, Map x, Map y) {
    THREAD_INDEX(index, y.len());
    const Index4d to = y.unravel(index);
    y[index] = x(to.image, to.y / 2, to.x / 2, to.channel);
}

KERNEL(sum, Map a, Map b, Activation activation, Map y) {
    THREAD_INDEX(index, y.len());
    y[index] = activate(activation, float(a[index]) + (b.values ? float(b[index]) : 0.0f));
}

// Writes `x`, scaled by its fusion weight, into the channels of `y` from `first`.
KERNEL(concat, Map x, const float* weight, int first, Map y) {
    THREAD_INDEX(index, x.len());
    y[index / x.channels * y.channels + first + index % x.channels] = float(x[index]) * (weight ? *weight : 1.0f);
}

KERNEL(reduce, Map x, int is_max, Map y) {
    THREAD_INDEX(index, y.len());
    float sum = 0.0f, maximum = -INFINITY;
    x.for_each_broadcast(y, y.unravel(index), [&](int from) {
        sum += float(x[from]);
        maximum = fmaxf(maximum, float(x[from]));
    });
    y[index] = is_max ? maximum : sum / (x.len() / y.len());
}

KERNEL(scale, Map x, Map factors, Map y) {
    THREAD_INDEX(index, y.len());
    y[index] = float(x[index]) * float(factors.broadcast_at(x.unravel(index)));
}

// Calls `visit(tap, input index)` for each in-bounds tap of a 1D filter along the channels.
template <class Visit> __device__ void for_each_channel_tap(Map x, int index, int size, Visit visit) {
    for (int tap = 0, shift = -(size - 1) / 2; tap < size; tap++, shift++)
        if (index % x.channels + shift >= 0 && index % x.channels + shift < x.channels) visit(tap, index + shift);
}

KERNEL(channel_filter, Map x, const float* taps, int size, Map y) {
    THREAD_INDEX(index, y.len());
    float sum = 0.0f;
    for_each_channel_tap(x, index, size, [&](int tap, int from) { sum += taps[tap] * float(x[from]); });
    y[index] = sum;
}
