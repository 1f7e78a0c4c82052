//! The commands that both programs run. Their settings use only keys that every settings format has.

/// Two ripe fruit, one in front and one to a side, and an unripe one.
const TWO_FRUIT: &str = "[orchard]\nfront = 1\nside = 1\nunripe = 1\nskin = 'any'\n";
/// One ripe fruit that faces the robot.
pub const ONE_FRUIT: &str = "[orchard]\nfront = 0\nside = 0\nunripe = 0\n[[fruit]]\n";
/// Two scan poses, which suffice for [`ONE_FRUIT`].
const SHORT_SCAN: &str = "poses.scan = [[4, -64, 50, 8, 100, 17], [4, -64, 70, 8, 50, 17]]\n";

/// The name and the extra scenario keys of each case on [`TWO_FRUIT`].
const ORCHARD_VARIANTS: [(&str, &str); 7] = [
    ("orchard-calm", "seed = 1\nwind_mm = 3"),
    ("orchard-windy", "seed = 2\nwind_mm = 20"),
    ("rig-fixed-camera", "seed = 3\nrig.camera_mount = 'fixed'"),
    ("rig-9-byte-feedback", "seed = 4\nrig.arm_feedback = '9-byte'"),
    ("rig-no-blending", "seed = 5\nrig.arm_blends = false"),
    ("rig-noisy-depth", "seed = 6\nrig.depth_noise_px = 0.5"),
    ("rig-short-arm", "seed = 7\nrig.arm_size = 'short'"),
];

/// The name and the `[[obstacle]]` keys of each obstacle case.
const OBSTACLES: [(&str, &str); 4] = [
    ("static-glove", "kind = 'glove'\nat_mm = [490, 80, 450]"),
    ("sudden-glove", "kind = 'glove'\nat_mm = [490, 80, 450]\nduring = 'transit'"),
    ("sudden-ball", "kind = 'ball'\nat_mm = [500, 140, 500]\nduring = 'transit'"),
    ("wire", "kind = 'wire'\nat_mm = [560, 0, 640]"),
];

/// The fault kinds that begin in each step. Together they are every `sim::FaultKind`.
const FAULTS_BY_STEP: [(&str, &str); 9] = [
    ("detect", "camera-bumped camera-late depth-lost detector-hang arm-moved disk-blocked"),
    ("localize", "arm-reboot base-moved clock-jump box-echo"),
    ("transit", "arm-unplug arm-stall camera-hang camera-frozen fruit-fallen box-corrupt"),
    ("insert", "arm-lost-byte camera-unplug force-stuck-high force-stuck-low estop"),
    ("creep", "arm-silent box-lost-reply cut-incomplete cutter-jam force-spike"),
    ("cut", "box-reboot box-late-reply"),
    ("withdraw", "daemon-kill guard-open basket-full arm-noise"),
    ("carry", "box-unplug force-dead disk-full"),
    ("release", "box-silent"),
];
/// The faults that are a single event, and so have no duration.
const INSTANT_FAULTS: &str = "arm-moved arm-reboot box-reboot camera-bumped clock-jump daemon-kill \
    force-spike fruit-fallen";
const FAULT_DURATION_S: f64 = 3.0;

/// The part of a command's output that is compared.
#[derive(Clone, Copy, Hash)]
pub enum Comparison {
    /// The JSON on standard output, apart from message text.
    Json,
    /// As `Json`. The new program must also replay the old program's recordings identically.
    JsonAndReplay,
    /// The bytes of this file, or of every file under this directory.
    Bytes(&'static str),
    /// The tensors of this safetensors file, apart from its metadata.
    Tensors(&'static str),
}

/// The data that the old program generates once, in `../inputs` of each case, for both programs to read.
#[derive(Clone, Copy, Hash)]
pub enum GeneratedInput {
    /// A rendered dataset in `dataset`.
    Dataset,
    /// A recorded camera in `camera`, and the settings of its rig in `rig/emulated.toml`.
    RecordedCamera,
}

/// One `pickctl` command.
#[derive(Hash)]
pub struct Case {
    pub name: String,
    /// Split at whitespace. Paths are relative to the case's directory.
    pub arguments: &'static str,
    /// Written to `scenario.toml`.
    pub scenario: String,
    /// Written to `settings.toml`.
    pub settings: String,
    pub input: Option<GeneratedInput>,
    pub comparison: Comparison,
}

impl Case {
    fn from_command(name: &str, arguments: &'static str, comparison: Comparison) -> Self {
        Self {
            name: name.to_owned(),
            arguments,
            scenario: String::new(),
            settings: String::new(),
            input: None,
            comparison,
        }
    }

    fn from_scenario(name: &str, scenario: String, settings: &str) -> Self {
        let arguments = "sim scenario.toml --config settings.toml --json --record recordings";
        let case = Self::from_command(name, arguments, Comparison::JsonAndReplay);
        Self { scenario, settings: settings.to_owned(), ..case }
    }

    fn with_input(self, input: GeneratedInput) -> Self {
        Self { input: Some(input), ..self }
    }
}

/// All cases, for a program whose `config/paper.toml` contains `paper_settings`.
pub fn list_cases(paper_settings: &str) -> Vec<Case> {
    let mut cases = list_command_cases();
    for (name, keys) in ORCHARD_VARIANTS {
        cases.push(Case::from_scenario(name, format!("light = 'any'\n{keys}\n{TWO_FRUIT}"), ""));
    }
    cases.push(Case::from_scenario("paper", TWO_FRUIT.into(), paper_settings));
    for (name, keys) in OBSTACLES {
        let scenario = format!("{ONE_FRUIT}[[obstacle]]\n{keys}");
        cases.push(Case::from_scenario(&format!("obstacle-{name}"), scenario, SHORT_SCAN));
    }
    for (step, kinds) in FAULTS_BY_STEP {
        cases.extend(kinds.split(' ').map(|kind| create_fault_case(kind, step)));
    }
    cases
}

fn list_command_cases() -> Vec<Case> {
    use Comparison::{Bytes, Json, Tensors};
    use GeneratedInput::{Dataset, RecordedCamera};
    let detect = "detect ../inputs/dataset/images/train --conf 0.01 --json";
    let dry_run =
        "dry-run ../inputs/camera --config ../inputs/rig/emulated.toml --state-dir . --json";
    let calibrate = "calibrate all --sim --yes --config settings.toml --state-dir state --json";
    let train = "train ../inputs/dataset --steps 20 --side 128 --device cpu --out model";
    vec![
        Case::from_command("render", "render --count 2 --out dataset", Bytes("dataset")),
        Case::from_command("detect", detect, Json).with_input(Dataset),
        Case::from_command("eval", "eval ../inputs/dataset --json", Json).with_input(Dataset),
        Case::from_command("dry-run", dry_run, Json).with_input(RecordedCamera),
        Case::from_command("calibrate", calibrate, Json),
        Case::from_command("export", "export --out model.onnx", Bytes("model.onnx")),
        Case::from_command("train", train, Tensors("model")).with_input(Dataset),
    ]
}

fn create_fault_case(kind: &str, step: &str) -> Case {
    let mut scenario = format!("{ONE_FRUIT}[[fault]]\nkind = '{kind}'\nduring = '{step}'\n");
    if !INSTANT_FAULTS.split_whitespace().any(|instant_kind| instant_kind == kind) {
        scenario += &format!("for_s = {FAULT_DURATION_S}\n");
    }
    Case::from_scenario(&format!("fault-{kind}"), scenario, SHORT_SCAN)
}
