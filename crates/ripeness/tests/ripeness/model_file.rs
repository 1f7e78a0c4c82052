//! Saving, loading and validation.

use pickd_ripeness::RipenessModel;
use serde_json::{Value, json};

const EMBEDDED_JSON: &str = include_str!("../../model/default.json");

#[test]
fn saved_model_loads_unchanged() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("model.json");
    RipenessModel::embedded().save(&path).unwrap();
    assert!(RipenessModel::load(&path).unwrap() == RipenessModel::embedded());
}

#[test]
fn load_error_names_the_file_and_the_cause() {
    let replace_field = |name: &str, value: Value| {
        let mut file: Value = serde_json::from_str(EMBEDDED_JSON).unwrap();
        file[name] = value;
        Some(file.to_string())
    };
    let cases = [
        (None, "No such file"),
        (Some(EMBEDDED_JSON[..1000].to_owned()), "line 1 column 1000"),
        (Some("{}".to_owned()), "missing field `format`"),
        (replace_field("format", json!(2)), "format 2 is not supported"),
        (replace_field("gamma", json!(2)), "unknown field `gamma`"),
        (replace_field("skin_network", json!([1, 2])), "`skin_network` has 2 values"),
        (replace_field("illuminant_filter", json!([])), "`illuminant_filter` has 0 values"),
        (replace_field("min_yellow_red", json!(3)), "`min_yellow_red` holds 3"),
    ];
    for (contents, expected) in cases {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("grower.json");
        if let Some(contents) = contents {
            std::fs::write(&path, contents).unwrap();
        }
        let message = RipenessModel::load(&path).err().unwrap().to_string();
        assert!(message.contains("grower.json"), "{message}");
        assert!(message.contains(expected), "{message}");
    }
}
