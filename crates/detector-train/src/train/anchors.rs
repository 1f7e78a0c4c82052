//! Fits anchors to a dataset's boxes.

use detector::head::{ANCHORS_PER_LEVEL, Anchors};

const ITERATION_COUNT: usize = 50;
/// The minimum side of an anchor, in pixels.
const MIN_SIDE: f32 = 2.0;

/// Runs k-means on the logarithms of `sizes`, since an anchor's fit depends on size ratios. `sizes`
/// must not be empty.
pub fn fit_anchors(sizes: &[[f32; 2]]) -> Anchors {
    const CLUSTER_COUNT: usize = 3 * ANCHORS_PER_LEVEL;
    let by_area = |a: &[f32; 2], b: &[f32; 2]| (a[0] + a[1]).total_cmp(&(b[0] + b[1]));
    let mut logs: Vec<_> =
        sizes.iter().map(|size| size.map(|side| side.max(MIN_SIDE).ln())).collect();
    logs.sort_by(by_area);
    let mut means: [_; CLUSTER_COUNT] =
        std::array::from_fn(|index| logs[(2 * index + 1) * logs.len() / (2 * CLUSTER_COUNT)]);
    for _ in 0..ITERATION_COUNT {
        let mut sums = [([0.0; 2], 0.0); CLUSTER_COUNT];
        for log in &logs {
            let distance =
                |index: &usize| (means[*index][0] - log[0]).hypot(means[*index][1] - log[1]);
            let nearest = (0..CLUSTER_COUNT).min_by(|a, b| distance(a).total_cmp(&distance(b)));
            let (sum, count) = &mut sums[nearest.unwrap_or_default()];
            *sum = [sum[0] + log[0], sum[1] + log[1]];
            *count += 1.0;
        }
        for (mean, (sum, count)) in
            means.iter_mut().zip(sums).filter(|(_, (_, count))| *count > 0.0)
        {
            *mean = sum.map(|sum| sum / count);
        }
    }
    means.sort_by(by_area);
    std::array::from_fn(|level| {
        std::array::from_fn(|index| {
            means[level * ANCHORS_PER_LEVEL + index].map(|log| log.exp().round())
        })
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn nine_clusters_give_their_centers_in_order() {
        let centers: Vec<[f32; 2]> =
            (1..10).map(|step| [20.0 * step as f32, 30.0 * step as f32]).collect();
        let jitter =
            |size: &[f32; 2]| [0.97, 1.0, 1.0 / 0.97].map(|factor| size.map(|side| side * factor));
        let sizes: Vec<_> = centers.iter().rev().flat_map(jitter).collect();
        assert_eq!(super::fit_anchors(&sizes).as_flattened(), centers);
    }
}
