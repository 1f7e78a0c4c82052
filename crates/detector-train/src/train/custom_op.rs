//! Inserts the results of this crate's kernels into candle's autograd graph.

use std::sync::Mutex;

use candle_core::{CpuStorage, CustomOp3, Device, Layout, Result, Storage, Tensor, bail};

use detector::kernels::Shape;

pub fn get_shape(tensor: &Tensor) -> Result<Shape> {
    let (batch, height, width, channels) = tensor.dims4()?;
    Ok(Shape { batch, height, width, channels })
}

/// Calls `callback` with the values of `tensors`. Contiguous tensors are not copied.
pub fn with_values<const N: usize, R>(
    tensors: [&Tensor; N],
    callback: impl FnOnce([&[f32]; N]) -> R,
) -> Result<R> {
    let mut callback = Some(callback);
    let mut result = None;
    with_slices(&tensors, &mut |slices| {
        result = callback
            .take()
            .map(|callback| callback(slices.try_into().expect("one slice per tensor")));
    })?;
    Ok(result.expect("`with_slices` calls its callback unless it fails"))
}

/// The part of [`with_values`] that is not generic, and so is compiled once.
fn with_slices(tensors: &[&Tensor], callback: &mut dyn FnMut(&[&[f32]])) -> Result<()> {
    let tensors = tensors.iter().map(|tensor| tensor.contiguous()).collect::<Result<Vec<_>>>()?;
    let guards: Vec<_> = tensors.iter().map(Tensor::storage_and_layout).collect();
    let mut slices = Vec::with_capacity(guards.len());
    for (storage, layout) in &guards {
        let Storage::Cpu(storage) = &**storage else { bail!("tensor is not on the CPU") };
        slices.push(&storage.as_slice()?[layout.start_offset()..][..layout.shape().elem_count()]);
    }
    callback(&slices);
    Ok(())
}

/// Applies `operation` elementwise to `tensors`, which share a shape, in a single pass and without
/// a gradient.
pub fn map_elementwise<const N: usize>(
    tensors: [&Tensor; N],
    operation: impl Fn([f32; N]) -> f32,
) -> Result<Tensor> {
    let len = tensors[0].elem_count();
    let values = with_values(tensors, |values| {
        let values = values.map(|values| &values[..len]);
        (0..len)
            .map(|index| operation(std::array::from_fn(|input_index| values[input_index][index])))
            .collect()
    })?;
    Tensor::from_vec(values, tensors[0].shape(), &Device::Cpu)
}

/// Wraps `values`, computed from up to three `inputs`, in a tensor. `backward(inputs, output,
/// output gradient)` returns each input's gradient, which may be empty for an input that needs
/// none.
pub fn record_op<const N: usize>(
    inputs: [&Tensor; N],
    values: Vec<f32>,
    shape: Shape,
    backward: impl Fn([&[f32]; N], &[f32], &[f32]) -> [Vec<f32>; N] + Send + Sync + 'static,
) -> Result<Tensor> {
    const { assert!(N <= 3) };
    let [first, second, third] = [0, 1, 2].map(|index| inputs[index.min(N - 1)]);
    let backward: BackwardFn = Box::new(move |inputs, y, dy| {
        backward(std::array::from_fn(|index| inputs[index]), y, dy).into()
    });
    first.apply_op3(second, third, PrecomputedOp { values: values.into(), shape, backward })
}

/// Maps the inputs, the output and the output's gradient to the inputs' gradients.
type BackwardFn = Box<dyn Fn([&[f32]; 3], &[f32], &[f32]) -> Vec<Vec<f32>> + Send + Sync>;

struct PrecomputedOp {
    values: Mutex<Vec<f32>>,
    shape: Shape,
    backward: BackwardFn,
}

impl CustomOp3 for PrecomputedOp {
    fn name(&self) -> &'static str {
        "recorded"
    }

    fn cpu_fwd(
        &self,
        _: &CpuStorage,
        _: &Layout,
        _: &CpuStorage,
        _: &Layout,
        _: &CpuStorage,
        _: &Layout,
    ) -> Result<(CpuStorage, candle_core::Shape)> {
        let values =
            std::mem::take(&mut *self.values.lock().expect("no other code locks `values`"));
        Ok((CpuStorage::F32(values), self.shape.dims().into()))
    }

    fn bwd(
        &self,
        first: &Tensor,
        second: &Tensor,
        third: &Tensor,
        y: &Tensor,
        dy: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>)> {
        let gradients = with_values([first, second, third, y, dy], |[inputs @ .., y, dy]| {
            (self.backward)(inputs, y, dy)
        })?;
        let mut gradients = gradients.into_iter();
        let mut next = |input: &Tensor| {
            let values = gradients.next().filter(|_| input.track_op());
            values.map(|values| Tensor::from_vec(values, input.shape(), &Device::Cpu)).transpose()
        };
        Ok((next(first)?, next(second)?, next(third)?))
    }
}
