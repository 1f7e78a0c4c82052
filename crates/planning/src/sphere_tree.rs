//! Clearance queries between a moving robot and a point cloud, by conservative advancement over a
//! bounding sphere hierarchy.

use std::ops::Range;

use geometry::{CollisionModel, Point, RobotPart};

/// A node with more points is split.
const MAX_LEAF_POINT_COUNT: usize = 12;

struct Node {
    centre: Point,
    radius_mm: f64,
    point_range: Range<usize>,
    /// The indices of the two halves, or `None` for a leaf.
    children: Option<[usize; 2]>,
}

/// Obstacle points, split recursively at the median of their widest axis.
pub(crate) struct SphereTree {
    points: Vec<Point>,
    /// In post-order, so that the last node is the root. Empty without points.
    nodes: Vec<Node>,
}

impl SphereTree {
    pub fn new(points: impl Iterator<Item = Point>) -> Self {
        let mut tree = Self { points: points.collect(), nodes: Vec::new() };
        if !tree.points.is_empty() {
            tree.add_subtree(0..tree.points.len());
        }
        tree
    }

    /// Adds the nodes of the points in the non-empty `point_range`, and returns their root's index.
    fn add_subtree(&mut self, point_range: Range<usize>) -> usize {
        let points = &mut self.points[point_range.clone()];
        let (min, max) = points
            .iter()
            .fold((points[0], points[0]), |(min, max), point| (min.inf(point), max.sup(point)));
        let extents_mm = max - min;
        let children = (points.len() > MAX_LEAF_POINT_COUNT).then(|| {
            let axis = extents_mm.imax();
            let half_count = points.len() / 2;
            points.select_nth_unstable_by(half_count, |a, b| a[axis].total_cmp(&b[axis]));
            let middle = point_range.start + half_count;
            [point_range.start..middle, middle..point_range.end]
        });
        let children = children.map(|halves| halves.map(|half| self.add_subtree(half)));
        self.nodes.push(Node {
            centre: min + extents_mm / 2.0,
            radius_mm: extents_mm.norm() / 2.0,
            point_range,
            children,
        });
        self.nodes.len() - 1
    }

    /// Whether `parts` are further than `clearance_mm` from every point, in each of the consecutive
    /// `models`. A node is not tested again until the robot has travelled its spare distance from it.
    pub fn has_clearance(
        &self,
        models: &[CollisionModel],
        parts: &[RobotPart],
        clearance_mm: f64,
    ) -> bool {
        let Some(root_index) = self.nodes.len().checked_sub(1) else { return true };
        let mut query = ClearanceQuery {
            tree: self,
            parts,
            clearance_mm,
            travel_mm: 0.0,
            next_tests_mm: vec![0.0; self.nodes.len()],
        };
        models.iter().enumerate().all(|(index, model)| {
            query.travel_mm += model.compute_max_displacement(&models[index.saturating_sub(1)]);
            query.is_node_clear(root_index, model)
        })
    }
}

/// The state of one call of [`SphereTree::has_clearance`].
struct ClearanceQuery<'a> {
    tree: &'a SphereTree,
    parts: &'a [RobotPart],
    clearance_mm: f64,
    /// An upper bound on the path length of any point of the robot so far.
    travel_mm: f64,
    /// For each node, the `travel_mm` below which it is known to be clear.
    next_tests_mm: Vec<f64>,
}

impl ClearanceQuery<'_> {
    fn is_node_clear(&mut self, index: usize, model: &CollisionModel) -> bool {
        if self.next_tests_mm[index] > self.travel_mm {
            return true;
        }
        let tree = self.tree;
        let node = &tree.nodes[index];
        let mut spare_mm = self.compute_spare_mm(model, &node.centre) - node.radius_mm;
        if spare_mm <= 0.0 {
            if let Some(children) = node.children {
                return children.into_iter().all(|child| self.is_node_clear(child, model));
            }
            let points = tree.points[node.point_range.clone()].iter();
            spare_mm =
                points.map(|point| self.compute_spare_mm(model, point)).fold(f64::MAX, f64::min);
        }
        self.next_tests_mm[index] = self.travel_mm + spare_mm;
        spare_mm > 0.0
    }

    /// The distance from the nearest part to `point`, less the required clearance.
    fn compute_spare_mm(&self, model: &CollisionModel, point: &Point) -> f64 {
        let distances_mm = self.parts.iter().map(|part| model.signed_distance(*part, point));
        distances_mm.fold(f64::MAX, f64::min) - self.clearance_mm
    }
}

#[cfg(test)]
mod tests {
    use geometry::{Joints, Vector};
    use rand::prelude::*;
    use rand_chacha::ChaCha8Rng;
    use settings::Settings;

    use super::*;

    #[test]
    fn clearance_threshold_equals_the_exhaustive_minimum_distance() {
        const STEP_COUNT: u32 = 40;
        let settings = Settings::default();
        let robot = settings.build_calibrated_robot();
        let start = settings.poses.survey;
        for seed in 0..40 {
            let mut rng = ChaCha8Rng::seed_from_u64(seed);
            let end = Joints(start.0.map(|angle_deg| angle_deg + rng.random_range(-40.0..40.0)));
            let models: Vec<CollisionModel> = (0..=STEP_COUNT)
                .map(|step| start.lerp(&end, f64::from(step) / f64::from(STEP_COUNT)))
                .map(|joints| robot.build_collision_model(&joints))
                .collect();
            let points: Vec<Point> = (0..rng.random_range(1..400))
                .map(|_| Vector::from_fn(|_, _| rng.random_range(-200.0..200.0)))
                .map(|offset| Point::new(680.0, 0.0, 450.0) + offset)
                .collect();
            let min_distance_mm = models
                .iter()
                .flat_map(|model| points.iter().map(|point| model.compute_clearance(point)))
                .fold(f64::MAX, f64::min);

            let tree = SphereTree::new(points.into_iter());
            let has_clearance =
                |clearance_mm| tree.has_clearance(&models, &RobotPart::ALL, clearance_mm);
            assert!(has_clearance(min_distance_mm - 0.01), "seed {seed}");
            assert!(!has_clearance(min_distance_mm + 0.01), "seed {seed}");
        }
    }
}
