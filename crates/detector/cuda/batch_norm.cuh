// Batch normalisation with a fused activation. `moments` holds each channel's mean, then its variance, then
// its inverse standard deviation. `sums` holds two zero-initialised accumulators per channel.

// Shifts the data by its first pixel, to avoid catastrophic cancellation when the mean is large.
KERNEL(moment_sums, Map x, float* sums) {
    THREAD_INDEX(index, x.channels * rows(x));
    const int channel = index % x.channels;
    float sum = 0.0f, squares = 0.0f;
    for_each_in_row(x, index / x.channels, [&](int pixel) {
        const float offset = x[pixel * x.channels + channel] - x[channel];
        sum += offset;
        squares += offset * offset;
    });
    atomicAdd(&sums[channel], sum);
    atomicAdd(&sums[x.channels + channel], squares);
}

KERNEL(moments, Map x, const float* sums, float epsilon, float* moments) {
    THREAD_INDEX(channel, x.channels);
    const float offset = sums[channel] / x.pixels();
    const float variance = fmaxf(sums[x.channels + channel] / x.pixels() - offset * offset, 0.0f);
    moments[channel] = x[channel] + offset;
    moments[x.channels + channel] = variance;
    moments[2 * x.channels + channel] = 1.0f / sqrtf(variance + epsilon);
}

// One channel's normalisation.
struct BatchNorm {
    float mean, inverse, scale, shift;
    Activation activation;

    __device__ BatchNorm(Map x, int channel, const float* moments, const float* scales, const float* shifts, Activation activation)
        : mean(moments[channel]), inverse(moments[2 * x.channels + channel]), scale(scales[channel]), shift(shifts[channel]), activation(activation) {}

    __device__ float standardize(float x) const { return (x - mean) * inverse; }
    __device__ float forward(float x) const { return activate(activation, standardize(x) * scale + shift); }
    // Backpropagates `dy` through the activation.
    __device__ float backward(float x, float dy) const { return dy * activation_derivative(activation, standardize(x) * scale + shift); }
};

KERNEL(normalize, Map x, const float* moments, const float* scale, const float* shift, Activation activation, Map y) {
    THREAD_INDEX(index, x.len());
    y[index] = BatchNorm(x, index % x.channels, moments, scale, shift, activation).forward(x[index]);
}

// Sums the gradient before the activation, alone and times the standardised input.
KERNEL(normalize_sums, Map x, const float* moments, const float* scale, const float* shift, Activation activation, Map dy, float* sums) {
    THREAD_INDEX(index, x.channels * rows(x));
    const int channel = index % x.channels;
    const BatchNorm norm(x, channel, moments, scale, shift, activation);
    float sum = 0.0f, products = 0.0f;
    for_each_in_row(x, index / x.channels, [&](int pixel) {
        const int offset = pixel * x.channels + channel;
        const float gradient = norm.backward(x[offset], dy[offset]);
        sum += gradient;
        products += gradient * norm.standardize(x[offset]);
    });
    atomicAdd(&sums[channel], sum);
    atomicAdd(&sums[x.channels + channel], products);
}

// Includes the gradient through the batch's mean and variance.
KERNEL(normalize_gradient, Map x, const float* moments, const float* scale, const float* shift, Activation activation, Map dy, const float* sums,
       Map dx, float* d_scale, float* d_shift) {
    THREAD_INDEX(index, x.len());
    const int channel = index % x.channels;
    const BatchNorm norm(x, channel, moments, scale, shift, activation);
    const float sum = sums[channel], products = sums[x.channels + channel];
    dx[index] += norm.scale * norm.inverse * (norm.backward(x[index], dy[index]) - (sum + norm.standardize(x[index]) * products) / x.pixels());
    if (index != channel) return;
    d_scale[channel] += products;
    d_shift[channel] += sum;
}
