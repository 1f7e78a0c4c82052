//! The programs on a GPU, or on the stub of its driver. `cargo xtask gpu` and `stand-ins` run these.
//! `cargo xtask gpu` skips each test whose name contains `stub`.

use std::process::Command;

use detector::{Detector, Device, Model};
use pickd::overlay::to_rgb_image;
use pickd::sim_harness::synthetic_dataset::render_frame;

use crate::support::*;

/// Selects the behaviour of the stub driver.
const STUB_MODE_VARIABLE: &str = "PICKD_CUDA_STUB";

/// The loss of each step in the log of `pickctl train`.
fn parse_losses(log: &str) -> Vec<f32> {
    let suffixes = log.split("loss ").skip(1);
    suffixes.map(|suffix| suffix.split(',').next().unwrap().parse().unwrap()).collect()
}

#[test]
#[ignore = "needs a GPU or the driver stub"]
fn gpu_training_matches_the_cpu_losses_and_writes_a_usable_model() {
    let directory = SerialTestDirectory::acquire();
    let dataset = directory.join("dataset");
    let model_path = directory.join("model.safetensors");
    run_pickctl(&[&"render", &"--count", &"4", &"--out", &dataset]);
    let train_on_device = |device: &str| {
        let options = "--network mobile-pyramid --width 16 --steps 4 --side 96 --set batch=4";
        let mut command = Command::new(PICKCTL);
        command.arg("train").arg(&dataset).args(options.split(' '));
        command.arg("--out").arg(&model_path).args(["--overwrite", "--device", device]);
        let log = decode_stderr(&command.output().unwrap());
        assert_eq!(log.contains("on the CPU"), device == "cpu", "{log}");
        parse_losses(&log)
    };
    let cpu_losses = train_on_device("cpu");
    let gpu_losses = train_on_device("cuda");
    assert_eq!(gpu_losses.len(), 4, "{gpu_losses:?}");
    // The CPU computes batch norm on two half batches, so the losses are not exactly equal.
    for (cpu_loss, gpu_loss) in cpu_losses.iter().zip(&gpu_losses) {
        assert!((gpu_loss / cpu_loss - 1.0).abs() < 0.1, "{gpu_losses:?} {cpu_losses:?}");
    }
    run_pickctl(&[&"detect", &dataset, &"--model", &model_path]);
}

#[test]
#[ignore = "needs the driver stub"]
fn stub_gpu_with_wrong_results_is_replaced_by_the_cpu_or_rejected() {
    let directory = SerialTestDirectory::acquire();
    let daemon = Daemon::spawn_with(&directory, &[&"--sim"], |command| {
        command.env(STUB_MODE_VARIABLE, "miscalculate");
    });
    let expected = "runs on the CPU, in place of the GPU: on a test frame it differs";
    assert_contains(&daemon.terminate(), expected);

    let settings_path = directory.write_file("cuda.toml", "detector.device = 'cuda'");
    let mut command = Command::new(PICKD);
    command.args(["--sim", "--config"]).arg(settings_path).env(STUB_MODE_VARIABLE, "miscalculate");
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_contains(&decode_stderr(&output), "differs from the CPU");
}

#[test]
#[ignore = "needs the driver stub"]
fn stub_gpu_that_fails_at_run_time_falls_back_to_the_cpu() {
    // The stub reads its mode from the environment, so the test runs itself in a child process.
    if std::env::var(STUB_MODE_VARIABLE).unwrap() != "die" {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--ignored", "stub_gpu_that_fails"]).env(STUB_MODE_VARIABLE, "die");
        assert_contains(&capture_stdout(&mut command), " 1 passed");
        return;
    }
    let image = to_rgb_image(&render_frame(2));
    let mut cpu_detector = Detector::new(&Model::embedded().unwrap(), None).unwrap();
    let mut gpu_detector = cpu_detector.clone().with_device(Device::Cuda).unwrap();
    assert_eq!(gpu_detector.engine(), "GPU: stub");
    assert_eq!(
        gpu_detector.detect((&image).into()).unwrap(),
        cpu_detector.detect((&image).into()).unwrap()
    );
    assert!(gpu_detector.engine().starts_with("CPU, in place of the GPU"));
}
