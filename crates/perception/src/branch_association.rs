//! Decides which branch a fruit is attached to. The blade would cut a wrong one, so an ambiguous
//! association gives no branch.

use geometry::{Point, Spheroid};

use crate::branch_edge::BranchEdge;
use crate::posed_depth_image::PosedDepthImage;
use crate::spheroid_fit::{SpheroidFit, SpheroidFitter, vary_yaw};

/// Attaching a body to its own branch raises the fit's cost by at most this fraction plus this constant.
const MAX_RELATIVE_COST_INCREASE: f64 = 0.12;
const MAX_ABSOLUTE_COST_INCREASE: f64 = 3.2;
/// A body is seen from the side if the x component of its axis is below this.
const MAX_SIDE_VIEW_AXIS_X: f64 = 0.5;
/// If attaching moves the body's base backward, this fraction of that is added to the edge's uncertainty.
const BASE_SHIFT_UNCERTAINTY: f64 = 0.7;
/// Edges that are further apart belong to two branches.
const MIN_BRANCH_SEPARATION_MM: f64 = 50.0;
/// Another branch makes the association ambiguous if its cost is within the first margin of the
/// best, or was lower by the second in an earlier fit.
const AMBIGUITY_COST_MARGIN: f64 = 4.0;
const PREVIOUS_FIT_COST_MARGIN: f64 = 1.5;

/// A body, fitted jointly with the edge that it would be attached to.
#[derive(Clone, Copy, Debug)]
pub struct AttachmentHypothesis {
    pub body: Spheroid,
    pub edge: BranchEdge,
    /// The fit's cost less that of the body alone.
    pub cost_increase: f64,
}

impl AttachmentHypothesis {
    fn has_different_branch(&self, other: &Self) -> bool {
        let separation = self.edge.find_nearest_point(&self.body.centre)
            - other.edge.find_nearest_point(&self.body.centre);
        separation.norm() > MIN_BRANCH_SEPARATION_MM
    }
}

/// The hypotheses for one fruit, by increasing cost.
pub struct AttachmentHypotheses {
    hypotheses: Vec<AttachmentHypothesis>,
    unattached: SpheroidFit,
}

impl AttachmentHypotheses {
    /// Searches `neighborhood` for edges, starting from the `unattached` fit and from `previous_body`.
    pub fn generate(
        fitter: &SpheroidFitter,
        unattached: SpheroidFit,
        previous_body: Option<Spheroid>,
        neighborhood: &[Point],
        depth_images: &[&PosedDepthImage],
    ) -> Self {
        // The axis of a round fruit is poorly constrained, and one that is seen from the side could be
        // attached at either end.
        let body = unattached.body;
        let reversed = Some(Spheroid { axis: -body.axis, ..body })
            .filter(|other| other.axis.x < MAX_SIDE_VIEW_AXIS_X);
        let starts = [body].into_iter().chain(reversed).chain(previous_body).chain(vary_yaw(&body));
        let find_edge =
            |body: &Spheroid| BranchEdge::fit(body, neighborhood, depth_images, fitter.config);
        let mut hypotheses: Vec<AttachmentHypothesis> = starts
            .filter_map(|start| {
                let rough = fitter.refine_fit(&start, Some(&find_edge(&start)?));
                let edge = find_edge(&rough.body)?;
                let SpheroidFit { body, cost } = fitter.refine_fit(&rough.body, Some(&edge));
                let is_plausible = fitter
                    .config
                    .compute_plausible_stalk_mm()
                    .contains(&edge.compute_gap_mm(&body));
                is_plausible.then_some(AttachmentHypothesis {
                    body,
                    edge,
                    cost_increase: cost - unattached.cost,
                })
            })
            .collect();
        hypotheses.sort_by(|a, b| a.cost_increase.total_cmp(&b.cost_increase));
        Self { hypotheses, unattached }
    }

    pub fn get_best(&self) -> Option<AttachmentHypothesis> {
        self.hypotheses.first().copied()
    }

    /// The best hypothesis, unless another branch fits about as well now or did in `best_previous`.
    pub fn select_unambiguous(
        &self,
        best_previous: Option<&AttachmentHypothesis>,
    ) -> Option<AttachmentHypothesis> {
        let best = self.get_best()?;
        let similar = self
            .hypotheses
            .iter()
            .filter(|other| other.cost_increase < best.cost_increase + AMBIGUITY_COST_MARGIN);
        let cheaper = best_previous
            .filter(|other| other.cost_increase < best.cost_increase - PREVIOUS_FIT_COST_MARGIN);
        let is_ambiguous = similar.chain(cheaper).any(|other| best.has_different_branch(other));
        let max_cost_increase =
            MAX_RELATIVE_COST_INCREASE * self.unattached.cost + MAX_ABSOLUTE_COST_INCREASE;
        (!is_ambiguous && best.cost_increase < max_cost_increase).then(|| {
            let base_shift_mm =
                (self.unattached.body.base() - best.body.base()).dot(&best.body.axis).max(0.0);
            AttachmentHypothesis {
                edge: best.edge.with_added_uncertainty(BASE_SHIFT_UNCERTAINTY * base_shift_mm),
                ..best
            }
        })
    }
}
