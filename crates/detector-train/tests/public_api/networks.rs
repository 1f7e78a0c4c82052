//! The papers' networks have the papers' sizes.

use detector::{Architecture, Family, ModelSummary};

fn summarize(family: Family, switches: &str, classes: usize) -> ModelSummary {
    let switches: Vec<String> = switches.split_whitespace().map(Into::into).collect();
    let classes = (0..classes).map(|class| class.to_string()).collect();
    ModelSummary::from_architecture(Architecture::new(family, &switches).unwrap(), classes)
}

#[test]
fn improved_yolov5s_has_its_papers_parameters() {
    let parameters = summarize(Family::ImprovedYolov5s, "", 1).parameters;
    assert!((parameters as f64 / 5.2e6 - 1.0).abs() < 0.05, "{parameters}");
}

#[test]
fn with_every_switch_off_it_has_the_published_size_of_yolov5s() {
    let plain = |classes| {
        summarize(Family::ImprovedYolov5s, "ghost=false attention=none bifpn=false", classes)
    };
    assert_eq!(plain(80).parameters, 7_235_389);
    assert!((plain(1).gflops - 15.8).abs() < 0.05);
}

#[test]
fn rde_yolov7_has_every_output_size_of_its_table_3() {
    let table = "CBS 32 640, CBS 64 320, CBS 64 320, CBS 128 160, RepGhost 256 160, ECA 256 160, \
        MP1 256 80, RepGhost 512 80, ECA 512 80, MP1 512 40, RepGhost 1024 40, ECA 1024 40, \
        MP1 1024 20, RepGhost 1024 20, ECA 1024 20, SPPCSPC 512 20, CBS 256 20, Upsample 256 40, \
        CBS 256 40, Concat 512 40, ELAN-W 256 40, ECA 256 40, CBS 128 40, Upsample 128 80, \
        CBS 128 80, Concat 256 80, ELAN-W 128 80, ECA 128 80, MP2 256 40, Concat 512 40, \
        ELAN-W 256 40, ECA 256 40, MP2 512 20, Concat 1024 20, ELAN-W 512 20, ECA 512 20, \
        REP 256 80, REP 512 40, REP 1024 20, \
        Decoupled head 21 80, Decoupled head 21 40, Decoupled head 21 20";
    let blocks = summarize(Family::RdeYolov7, "", 2).blocks;
    assert!(blocks.iter().all(|block| block.output[1] == block.output[2]));
    let rows = blocks.iter().map(|b| format!("{} {} {}", b.kind, b.output[0], b.output[1]));
    assert_eq!(rows.collect::<Vec<_>>().join(", "), table);
}
