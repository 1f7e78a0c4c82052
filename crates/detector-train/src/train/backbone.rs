//! Reads the pretrained weights of timm's `mobilenetv4_conv_small`.

use std::path::Path;

use candle_core::{DType, Device};

use detector::architecture::BACKBONE;
use detector::error::PathContext;
use detector::safetensors_io::Tensors;
use detector::{Error, Result};

/// Replaces the backbone's entries in `tensors` with the weights in `file`.
pub fn load_backbone(file: &Path, tensors: &mut Tensors) -> Result<()> {
    let pretrained =
        candle_core::safetensors::load_buffer(&std::fs::read(file).with_path(file)?, &Device::Cpu)
            .with_path(file)?;
    for (name, tensor) in tensors {
        let Some(pretrained_name) = to_timm_name(name) else { continue };
        let loaded = pretrained.get(&pretrained_name).ok_or_else(|| {
            Error::file(
                file,
                format!("no tensor {pretrained_name}: this is not timm's mobilenetv4_conv_small"),
            )
        })?;
        let loaded = loaded.to_dtype(DType::F32)?;
        *tensor =
            if loaded.rank() == 4 { loaded.permute((2, 3, 1, 0))?.contiguous()? } else { loaded };
    }
    Ok(())
}

fn to_timm_name(name: &str) -> Option<String> {
    let (layer, part) = name.strip_prefix(BACKBONE)?.rsplit_once('.')?;
    let (conv, norm) = match layer {
        "stem" => ("conv_stem".to_owned(), "bn1".to_owned()),
        _ if layer.contains('_') => (format!("{layer}.conv"), format!("{layer}.bn")),
        _ => (format!("{layer}.conv"), format!("{layer}.bn1")),
    };
    Some(match part {
        "weight" => format!("{conv}.weight"),
        "scale" => format!("{norm}.weight"),
        "shift" => format!("{norm}.bias"),
        "mean" => format!("{norm}.running_mean"),
        _ => format!("{norm}.running_var"),
    })
}
