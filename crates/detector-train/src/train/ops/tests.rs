//! Each op against candle's plain forward pass, and its gradients against finite differences.

use candle_core::{DType, Device, Var};
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;

use super::*;
use detector::safetensors_io::to_vec;

/// Evenly spaced values in random order, so that no two tie even after a finite-difference step.
fn make_random_tensor(dims: &[usize], seed: u64) -> Tensor {
    let count: usize = dims.iter().product();
    let mut all: Vec<f32> =
        (0..count).map(|i| 2.0 * (i as f32 + 0.5) / count as f32 - 1.0).collect();
    all.shuffle(&mut ChaCha8Rng::seed_from_u64(seed));
    Tensor::from_vec(all, dims, &Device::Cpu).unwrap()
}

fn to_channels_first(x: &Tensor, op: impl Fn(Tensor) -> Result<Tensor>) -> Tensor {
    op(x.permute((0, 3, 1, 2)).unwrap().contiguous().unwrap())
        .unwrap()
        .permute((0, 2, 3, 1))
        .unwrap()
}

fn assert_close(actual: &Tensor, expected: &Tensor) {
    assert_eq!(actual.dims(), expected.dims());
    for (actual, expected) in to_vec(actual).unwrap().iter().zip(to_vec(expected).unwrap()) {
        assert!((actual - expected).abs() < 1e-3, "{actual} is not {expected}");
    }
}

/// Checks the gradient of a random projection of `op`'s output against central differences in
/// random directions.
fn assert_gradients(inputs: &[Tensor], step: f64, op: impl Fn(&[Tensor]) -> Result<Tensor>) {
    let loss = |inputs: &[Tensor]| {
        let y = op(inputs).unwrap();
        (&y * make_random_tensor(y.dims(), 99))
            .unwrap()
            .to_dtype(DType::F64)
            .unwrap()
            .sum_all()
            .unwrap()
    };
    let vars: Vec<_> = inputs.iter().map(|t| Var::from_tensor(t).unwrap().into_inner()).collect();
    let gradients = loss(&vars).backward().unwrap();
    for (index, var) in vars.iter().enumerate() {
        let gradient = gradients.get(var).unwrap();
        let size = to_vec(gradient).unwrap().iter().map(|g| g * g).sum::<f32>().sqrt();
        for seed in 0..4 {
            let direction = make_random_tensor(var.dims(), 100 + seed);
            let perturbed_loss = |offset: f64| {
                let mut inputs = inputs.to_vec();
                inputs[index] = (&inputs[index] + (&direction * offset).unwrap()).unwrap();
                loss(&inputs).to_scalar::<f64>().unwrap()
            };
            let numeric = ((perturbed_loss(step) - perturbed_loss(-step)) / (2.0 * step)) as f32;
            let analytic: f32 =
                (gradient * &direction).unwrap().sum_all().unwrap().to_scalar().unwrap();
            assert!(
                (numeric - analytic).abs() < 0.02 * size,
                "input {index}: {numeric} is not {analytic}"
            );
        }
    }
}

#[test]
fn convolutions_match_the_reference_and_finite_differences() {
    // Odd sides, channel counts that leave a partial vector, and maps of several chunks.
    let shapes = [([2, 7, 9, 19], 118), ([1, 2, 1, 3], 33), ([2, 38, 42, 48], 6)];
    let dense = [(1, 1), (1, 2), (3, 1), (3, 2), (6, 2), (7, 1)].map(|filter| (filter, false));
    let depthwise = [(3, 1), (3, 2), (5, 1), (5, 2)].map(|filter| (filter, true));
    for (dims, dense_outputs) in shapes {
        for ((size, stride), depthwise) in dense.into_iter().chain(depthwise) {
            if size % 2 == 0 && dims[1] % 2 + dims[2] % 2 > 0 {
                continue;
            }
            let (outputs, groups) = if depthwise { (dims[3], dims[3]) } else { (dense_outputs, 1) };
            let filter = Filter { size, stride, outputs, depthwise };
            let x = make_random_tensor(&dims, 1);
            let w = make_random_tensor(&filter.get_weight_dims(dims[3]), 2);
            let expected = to_channels_first(&x, |x| {
                x.conv2d(&w.permute((3, 2, 0, 1))?.contiguous()?, (size - 1) / 2, stride, 1, groups)
            });
            assert_close(&conv(&x, &w, filter).unwrap(), &expected);
            assert_gradients(&[x, w], 0.1, |t| conv(&t[0], &t[1], filter));
        }
    }
}

fn make_batch_norm<'a>(affine: &'a [Tensor], activation: Activation) -> BatchNormOp<'a> {
    BatchNormOp { scale: &affine[0], shift: &affine[1], activation, running: None }
}

#[test]
fn normalization_and_each_activation_match_the_reference_and_finite_differences() {
    use candle_nn::{BatchNorm, ModuleT, ops};
    let x = (make_random_tensor(&[2, 17, 19, 22], 1) + 3.0).unwrap();
    let affine = [(make_random_tensor(&[22], 2) * 3.0).unwrap(), make_random_tensor(&[22], 3)];
    type ReferenceFn = fn(&Tensor) -> Result<Tensor>;
    let activations: [(_, ReferenceFn); 5] = [
        (Activation::Linear, |y| Ok(y.clone())),
        (Activation::Relu, Tensor::relu),
        (Activation::Silu, Tensor::silu),
        (Activation::Sigmoid, ops::sigmoid),
        (Activation::HardSwish, |y| y * ops::hard_sigmoid(y)?),
    ];
    for (activation, reference_fn) in activations {
        let expected = to_channels_first(&x, |x| {
            let [scale, shift] = affine.clone();
            let norm =
                BatchNorm::new(22, shift.zeros_like()?, shift.ones_like()?, scale, shift, 1e-5)?;
            reference_fn(&norm.forward_t(&x, true)?)
        });
        assert_close(&make_batch_norm(&affine, activation).apply(&x).unwrap().0, &expected);
        let inputs = [&affine[..], std::slice::from_ref(&x)].concat();
        assert_gradients(&inputs, 5e-4, |t| Ok(make_batch_norm(t, activation).apply(&t[2])?.0));

        let terms = [make_random_tensor(&[1, 3, 5, 7], 4), make_random_tensor(&[1, 3, 5, 7], 5)];
        let expected = reference_fn(&(&terms[0] + &terms[1]).unwrap()).unwrap();
        assert_close(&sum(activation, &terms[0], Some(&terms[1])).unwrap(), &expected);
    }
    assert_gradients(&[x.clone(), make_random_tensor(x.dims(), 4)], 0.01, |t| {
        sum(Activation::Silu, &t[0], Some(&t[1]))
    });
}

#[test]
fn filter_and_normalization_as_one_op_match_finite_differences() {
    let filter = Filter { size: 3, stride: 2, outputs: 8, depthwise: false };
    let inputs = [
        make_random_tensor(&[8], 1),
        make_random_tensor(&[8], 2),
        make_random_tensor(&[2, 6, 8, 5], 3),
        make_random_tensor(&[3, 3, 5, 8], 4),
    ];
    assert_gradients(&inputs, 1e-3, |t| {
        Ok(make_batch_norm(t, Activation::Silu).apply_after_conv(filter, &t[2], &t[3])?.0)
    });
}

#[test]
fn max_pools_match_the_reference_and_finite_differences() {
    let x = make_random_tensor(&[2, 6, 8, 5], 1);
    for (pool, border) in [(MaxPool { size: 5, stride: 1 }, 2), (MaxPool { size: 2, stride: 2 }, 0)]
    {
        let expected = to_channels_first(&x, |x| {
            let padded = x.pad_with_same(2, border, border)?.pad_with_same(3, border, border)?;
            padded.max_pool2d_with_stride(pool.size, pool.stride)
        });
        assert_close(&max_pool(&x, pool).unwrap(), &expected);
        assert_gradients(std::slice::from_ref(&x), 1e-3, |t| max_pool(&t[0], pool));
    }
}

#[test]
fn reductions_and_scaling_match_the_reference_and_finite_differences() {
    let x = make_random_tensor(&[2, 4, 5, 19], 1);
    for (span, axes) in [
        (ReduceAxes::Row, &[2][..]),
        (ReduceAxes::Column, &[1]),
        (ReduceAxes::Image, &[1, 2]),
        (ReduceAxes::Pixel, &[3]),
    ] {
        let maxima = axes.iter().fold(x.clone(), |x, axis| x.max_keepdim(*axis).unwrap());
        let means = x.mean_keepdim(axes).unwrap();
        for (reduction, expected) in [(Reduction::Mean, &means), (Reduction::Max, &maxima)] {
            assert_close(&reduce(&x, reduction, span).unwrap(), expected);
            assert_gradients(std::slice::from_ref(&x), 1e-3, |t| reduce(&t[0], reduction, span));
        }
        assert_close(&scale(&x, &means).unwrap(), &x.broadcast_mul(&means).unwrap());
        assert_gradients(&[x.clone(), means], 0.01, |t| scale(&t[0], &t[1]));
    }
}

#[test]
fn concat_and_channel_filter_match_the_reference_and_finite_differences() {
    let parts =
        [3, 17, 8].map(|channels| make_random_tensor(&[2, 3, 4, channels], channels as u64));
    assert_close(&concat(&parts).unwrap(), &Tensor::cat(&parts, 3).unwrap());
    assert_gradients(&parts, 0.01, concat);

    let x = make_random_tensor(&[2, 1, 1, 9], 1);
    let taps = make_random_tensor(&[5], 2);
    let expected =
        x.reshape((2, 1, 9)).unwrap().conv1d(&taps.reshape((1, 1, 5)).unwrap(), 2, 1, 1, 1);
    assert_close(
        &apply_channel_filter(&x, &taps).unwrap(),
        &expected.unwrap().unsqueeze(1).unwrap(),
    );
    assert_gradients(&[x, taps], 0.01, |t| apply_channel_filter(&t[0], &t[1]));
}

#[test]
fn upsampling_adds_to_the_gradient_of_an_input_with_a_second_use() {
    let x = make_random_tensor(&[2, 3, 5, 7], 1);
    assert_close(&upsample(&x).unwrap(), &to_channels_first(&x, |x| x.upsample_nearest2d(6, 10)));
    assert_gradients(&[x], 0.01, |t| upsample(&t[0])? + upsample(&t[0].sqr()?)?);
}
