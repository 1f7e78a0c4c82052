//! Weight initialisation.

use std::path::PathBuf;

use candle_core::{Device, Tensor};
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;

use super::backbone;
use crate::dataset::find_class_index;
use detector::architecture::{Architecture, PREDICTION};
use detector::graph::{Conv, Op};
use detector::head::ChannelRole;
use detector::model::{Header, Model};
use detector::safetensors_io::Tensors;
use detector::{Error, Result};

/// The initial logit: a score of 1%, since most priors are background.
const INITIAL_LOGIT: f32 = -4.6;
/// Anchor-free boxes start five strides wide.
const INITIAL_LOG_DISTANCE: f32 = 0.9;

/// The source of a run's initial weights.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Initialization {
    /// Random weights.
    #[serde(rename = "Fresh")]
    Random(Architecture),
    /// The default network, on the weights of timm's `mobilenetv4_conv_small` in this file.
    Backbone(Architecture, PathBuf),
    /// The model in this file, or the embedded one.
    Model(Option<PathBuf>),
}

impl Initialization {
    /// Whether the initial model already has all of `classes`.
    pub(super) fn has_classes(&self, classes: &[String]) -> Result<bool> {
        let Self::Model(file) = self else { return Ok(false) };
        let model = Model::open_or_embedded(file.as_deref())?;
        Ok(classes.iter().all(|name| find_class_index(model.classes(), name).is_some()))
    }

    /// Builds the initial model for `classes`. It has keypoints if `needs_keypoints` is set, or if
    /// the model that it continues has them.
    pub(super) fn build_model(
        &self,
        classes: &[String],
        input_px: Option<usize>,
        seed: u64,
        needs_keypoints: bool,
    ) -> Result<Model> {
        let mut model = match self {
            Self::Model(file) => {
                remap_head(Model::open_or_embedded(file.as_deref())?, classes, needs_keypoints)?
            }
            Self::Random(architecture) | Self::Backbone(architecture, _) => {
                let mut header =
                    Header::new(*architecture, classes.into(), architecture.input_px());
                header.has_keypoints = needs_keypoints;
                Model { tensors: create_random_tensors(&header, seed)?, header }
            }
        };
        model.header.input_px = input_px.unwrap_or(model.header.input_px);
        model.header.validate().map_err(Error::InvalidInput)?;
        let Self::Backbone(_, file) = self else { return Ok(model) };
        backbone::load_backbone(file, &mut model.tensors)?;
        Model::from_parts(model.header, model.tensors, file)
    }
}

/// Each prediction layer's name, and the roles of its output channels.
fn list_prediction_layers(header: &Header) -> Vec<(String, Vec<ChannelRole>)> {
    let mut roles = header.head().list_roles().into_iter().cycle();
    let layers = header.build_graph().layers.into_iter().filter_map(|layer| match layer.op {
        Op::Conv(Conv { name, filter, .. }) if name.starts_with(PREDICTION) => {
            Some((name, roles.by_ref().take(filter.outputs).collect()))
        }
        _ => None,
    });
    layers.collect()
}

fn create_random_tensors(header: &Header, seed: u64) -> Result<Tensors> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let mut tensors = Tensors::new();
    for (name, dims) in header.build_graph().list_tensor_shapes() {
        let count: usize = dims.iter().product();
        let mut random = |deviation: f32| {
            (0..count).map(|_| deviation * rng.sample::<f32, _>(StandardNormal)).collect()
        };
        let values: Vec<f32> = match name.rsplit('.').next() {
            Some("weight") if name.starts_with(PREDICTION) => random(0.01),
            Some("weight") => random(((count / dims[3]) as f32).sqrt().recip()),
            Some("taps") => random((count as f32).recip()),
            Some("scale" | "variance" | "shares") => vec![1.0; count],
            _ => vec![0.0; count],
        };
        tensors.insert(name, Tensor::from_vec(values, dims, &Device::Cpu)?);
    }
    for (name, roles) in list_prediction_layers(header) {
        let biases = roles.into_iter().map(|role| match (role, header.anchors) {
            (ChannelRole::Box { .. }, None) => INITIAL_LOG_DISTANCE,
            (ChannelRole::Class { .. }, None) | (ChannelRole::Object { .. }, _) => INITIAL_LOGIT,
            (ChannelRole::Box { .. } | ChannelRole::Class { .. }, Some(_))
            | (ChannelRole::Keypoint { .. }, _) => 0.0,
        });
        tensors.insert(format!("{name}.bias"), Tensor::from_iter(biases, &Device::Cpu)?);
    }
    Ok(tensors)
}

/// Remaps the prediction layers of `model` to `classes`. Box weights and known classes are kept. A
/// new class is initialised to the mean of the old ones, since all are fruit. New keypoint
/// channels start at zero.
fn remap_head(mut model: Model, classes: &[String], needs_keypoints: bool) -> Result<Model> {
    let old = model.header.clone();
    model.header.classes = classes.into();
    model.header.has_keypoints |= needs_keypoints;
    for ((name, old_roles), (_, roles)) in
        list_prediction_layers(&old).into_iter().zip(list_prediction_layers(&model.header))
    {
        let is_source = |new: ChannelRole, source: ChannelRole| match (new, source) {
            (
                ChannelRole::Class { anchor, class },
                ChannelRole::Class { anchor: old_anchor, class: old_class },
            ) => {
                anchor == old_anchor
                    && find_class_index(&old.classes, &classes[class])
                        .is_none_or(|same| same == old_class)
            }
            _ => new == source,
        };
        let mixture = roles.iter().flat_map(|&role| {
            let count = old_roles.iter().filter(|source| is_source(role, **source)).count();
            old_roles
                .iter()
                .map(move |source| f32::from(is_source(role, *source)) / count.max(1) as f32)
        });
        let mixture = Tensor::from_iter(mixture, &Device::Cpu)?.reshape((roles.len(), ()))?.t()?;
        for part in ["weight", "bias"].map(|part| format!("{name}.{part}")) {
            let tensor = &model.tensors[&part];
            let dims = [&tensor.dims()[..tensor.rank() - 1], &[roles.len()]].concat();
            let mixed = tensor.reshape(((), old_roles.len()))?.matmul(&mixture)?.reshape(dims)?;
            model.tensors.insert(part, mixed);
        }
    }
    Ok(model)
}

#[cfg(test)]
mod tests {
    use super::*;
    use detector::safetensors_io::to_vec;

    #[test]
    fn known_class_keeps_its_weights_and_a_new_one_starts_as_their_mean() {
        let biases = |model: Model| to_vec(&model.tensors["prediction.0.bias"]).unwrap();
        let old = biases(Model::embedded().unwrap());
        let new = biases(
            Initialization::Model(None)
                .build_model(&["bud".into(), "x".into(), "Ripe".into()], None, 1, false)
                .unwrap(),
        );
        let first_class = old.len() - 2;
        assert_eq!(new[..first_class], old[..first_class]);
        assert_eq!(new[first_class], (old[first_class] + old[first_class + 1]) / 2.0);
        assert_eq!(new[first_class + 2], old[first_class]);
    }
}
