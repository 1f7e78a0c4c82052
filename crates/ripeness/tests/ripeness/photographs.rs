//! The embedded model on photographs that it was not fitted to.

use pickd_ripeness::RipenessModel;
use pickd_ripeness::fit::{Accuracy, LabeledImage};

use crate::dataset::load_split;
use crate::synthetic::{apply_gains, list_gains};

const MIN_RECALL: f64 = 0.9;
const MAX_RECALL_CHANGE: f64 = 0.05;

#[test]
#[ignore = "needs PICKD_SHARED"]
fn ripe_fruit_is_called_ripe_under_channel_gains() {
    let model = RipenessModel::embedded();
    for dataset in ["orchard", "ripeness"] {
        let images = load_split(dataset, "val");
        let measure_recall = |gains| {
            let mut accuracy = Accuracy::default();
            for image in &images {
                let rgb = apply_gains(&image.rgb, gains);
                accuracy.add_image(&model, &LabeledImage { rgb, ..image.clone() });
            }
            accuracy.called_ripe.ripe as f64 / accuracy.total.ripe as f64
        };
        let baseline = measure_recall([1.0; 3]);
        assert!(baseline >= MIN_RECALL, "{dataset}: recall {baseline}");
        for gains in list_gains() {
            let change = measure_recall(gains) - baseline;
            assert!(change.abs() <= MAX_RECALL_CHANGE, "{dataset}, gains {gains:?}: {change}");
        }
    }
}
