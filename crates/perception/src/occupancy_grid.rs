//! A ternary occupancy grid of the space around the robot, accumulated since the carrier last stopped.
//! It answers whether a point was observed, and detects dynamic obstacles.

use std::fmt;
use std::ops::Range;
use std::sync::LazyLock;

use geometry::{CollisionModel, Mount, Point, Vector};

use crate::point::SELF_FILTER_MARGIN_MM;
use crate::posed_depth_image::{DepthSample, PosedDepthImage};
use crate::voxel::create_voxel_filter;
use crate::wire_detector;

const CELL_SIZE_MM: f64 = 12.0;
/// The grid's minimum corner and its cell count along x, y and z. It covers the longest arm's workspace.
const MIN_CORNER_MM: [f64; 3] = [-960.0, -960.0, -240.0];
const CELL_COUNTS: [usize; 3] = [160, 160, 120];
/// The camera measures no depth below this.
const MIN_RANGE_MM: f64 = 100.0;
/// Beyond these ranges, depth noise and pose error approach a cell's size. A fixed camera has no pose error.
const WRIST_CAMERA_RANGE_MM: f64 = 560.0;
const FIXED_CAMERA_RANGE_MM: f64 = 900.0;
/// Depth images are sampled at every n-th pixel of every n-th row.
const SAMPLE_STRIDE_PX: usize = 2;

/// A point is a dynamic obstacle if all space within a radius of it was free. The radius is the larger of
/// this distance and this multiple of the sway amplitude, up to this many cells.
const MIN_FREE_RADIUS_MM: f64 = 30.0;
const FREE_RADIUS_SWAY_FACTOR: f64 = 3.0;
const MAX_FREE_RADIUS_CELLS: isize = 6;
/// Unknown cells are tolerated in an outer shell of that sphere with this thickness.
const UNKNOWN_SHELL_CELLS: f64 = 0.7;
/// Fewer dynamic points in one frame are noise. Two fingertips above the cup give about five.
const MIN_DYNAMIC_POINT_COUNT: usize = 3;

/// A branch that the rim tilts enters free space beyond this height from the rim, within this horizontal radius.
const TILTED_BRANCH_MIN_HEIGHT_MM: f64 = 130.0;
const TILTED_BRANCH_MAX_RADIUS_MM: f64 = 170.0;
/// A wire is detectable if this many cells along it are visible in one rolled view.
const MIN_WIRE_CELL_COUNT: u8 = 5;

/// Each cell offset up to `MAX_FREE_RADIUS_CELLS` along each axis, with its length, nearest first.
static NEIGHBOUR_OFFSETS: LazyLock<Vec<([isize; 3], f64)>> = LazyLock::new(|| {
    let range = || -MAX_FREE_RADIUS_CELLS..=MAX_FREE_RADIUS_CELLS;
    let mut offsets: Vec<_> = range()
        .flat_map(|x| range().flat_map(move |y| range().map(move |z| [x, y, z])))
        .map(|offset| (offset, Vector::from(offset.map(|index| index as f64)).norm()))
        .collect();
    offsets.sort_by(|(_, first), (_, second)| first.total_cmp(second));
    offsets
});

/// The range up to which a camera on `mount` contributes depth.
pub fn get_max_range_mm(mount: Mount) -> f64 {
    match mount {
        Mount::Wrist => WRIST_CAMERA_RANGE_MM,
        Mount::Fixed => FIXED_CAMERA_RANGE_MM,
    }
}

/// Plant motion that must not be reported as a dynamic obstacle.
#[derive(Clone, Copy, Debug, Default)]
pub struct ExpectedMotion {
    /// The branches' sway amplitude.
    pub ambient_sway_mm: f64,
    /// The rim is tilting a branch.
    pub is_pressing_branch: bool,
}

/// Whether `point` is where the ends of a branch move when it pivots under the rim at `tcp_position`.
fn is_in_tilted_branch_region(point: &Point, tcp_position: &Point) -> bool {
    (point.z - tcp_position.z).abs() > TILTED_BRANCH_MIN_HEIGHT_MM
        && (point - tcp_position).xy().norm() < TILTED_BRANCH_MAX_RADIUS_MM
}

/// A cell keeps the state of its first observation. An object therefore cannot advance unnoticed by
/// always being adjacent to its previous position.
#[derive(Clone, Copy, PartialEq, Eq)]
enum CellState {
    Unknown,
    Free,
    Occupied,
}

/// The space that has been observed at one station.
#[derive(Clone)]
pub struct OccupancyGrid {
    /// The settings guarantee free space within this distance of the base's axis.
    clear_radius_mm: f64,
    /// Indexed by x, then z, then y. Empty until the first frame.
    cells: Vec<CellState>,
    /// Indexed by x, then z: whether a wire along y through these cells would have been detected.
    is_searched_for_wires: Vec<bool>,
    /// Points on objects that have entered free space.
    pub dynamic_obstacles: Vec<Point>,
    /// One surface point for each occupied cell.
    pub(crate) surfaces: Vec<Point>,
}

impl fmt::Debug for OccupancyGrid {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("OccupancyGrid").finish_non_exhaustive()
    }
}

fn locate_cell(point: &Point) -> [isize; 3] {
    // The cast truncates toward zero. With an offset of one cell, it equals `floor` for every valid index.
    std::array::from_fn(|axis| {
        ((point[axis] - MIN_CORNER_MM[axis]) / CELL_SIZE_MM + 1.0) as i32 as isize - 1
    })
}

fn compute_cell_centre(cell: [usize; 3]) -> Point {
    Point::from(std::array::from_fn(|axis| {
        MIN_CORNER_MM[axis] + (cell[axis] as f64 + 0.5) * CELL_SIZE_MM
    }))
}

/// The index into `cells`, or `None` outside the grid.
fn to_linear_index(cell: [isize; 3]) -> Option<usize> {
    let is_inside = (0..3).all(|axis| (0..CELL_COUNTS[axis] as isize).contains(&cell[axis]));
    let [x, y, z] = cell.map(|index| index as usize);
    is_inside.then(|| (x * CELL_COUNTS[2] + z) * CELL_COUNTS[1] + y)
}

impl OccupancyGrid {
    /// A grid in which only the space within `clear_radius_mm` of the base's axis is known.
    pub fn new(clear_radius_mm: f64) -> Self {
        Self {
            clear_radius_mm,
            cells: Vec::new(),
            is_searched_for_wires: Vec::new(),
            dynamic_obstacles: Vec::new(),
            surfaces: Vec::new(),
        }
    }

    /// Whether it holds no observation and no dynamic obstacle.
    pub fn is_empty(&self) -> bool {
        self.cells.is_empty() && self.dynamic_obstacles.is_empty()
    }

    /// A new grid that keeps only the dynamic obstacles.
    pub fn with_only_dynamic_obstacles(&self) -> Self {
        Self {
            dynamic_obstacles: self.dynamic_obstacles.clone(),
            ..Self::new(self.clear_radius_mm)
        }
    }

    fn is_in_clear_radius(&self, point: &Point) -> bool {
        point.xy().coords.norm_squared() <= self.clear_radius_mm.powi(2)
    }

    fn get_state(&self, cell: [isize; 3]) -> CellState {
        let state = to_linear_index(cell).and_then(|index| self.cells.get(index));
        state.copied().unwrap_or(CellState::Unknown)
    }

    /// Whether `point` is in an observed cell, within the clear radius, or in a one-cell gap between two
    /// such cells.
    pub fn is_observed(&self, point: &Point) -> bool {
        let is_known = |point: Point| {
            self.is_in_clear_radius(&point)
                || self.get_state(locate_cell(&point)) != CellState::Unknown
        };
        let is_gap = |axis| {
            let offset = Vector::ith(axis, CELL_SIZE_MM);
            is_known(point - offset) && is_known(point + offset)
        };
        is_known(*point) || (0..3).any(is_gap)
    }

    /// Whether a horizontal wire along the row through `point` would have been detected. A wire with |x|
    /// below the clear radius would cross the space that is guaranteed free.
    pub fn was_searched_for_wires(&self, point: &Point) -> bool {
        let is_searched = to_linear_index(locate_cell(point))
            .and_then(|index| self.is_searched_for_wires.get(index / CELL_COUNTS[1]));
        point.x.abs() <= self.clear_radius_mm || is_searched == Some(&true)
    }

    /// Integrates a depth image that was exposed with the robot at `robot`. `has_wire_search` means that
    /// the wire detector ran on it. Returns its points in free space that `expected_motion` does not explain.
    pub fn integrate(
        &mut self,
        depth_image: &PosedDepthImage,
        robot: &CollisionModel,
        has_wire_search: bool,
        expected_motion: ExpectedMotion,
    ) -> Vec<Point> {
        self.cells.resize(CELL_COUNTS.iter().product(), CellState::Unknown);
        self.surfaces.retain(|point| !depth_image.is_free_space(point));
        let (mut dynamic_points, new_samples) =
            self.classify_samples(depth_image, robot, expected_motion);
        self.mark_occupied(new_samples, robot);
        self.mark_free(depth_image, robot.mount, has_wire_search);

        if dynamic_points.len() < MIN_DYNAMIC_POINT_COUNT {
            dynamic_points.clear();
        }
        let mut is_new_voxel = create_voxel_filter(CELL_SIZE_MM / 2.0);
        dynamic_points.retain(&mut is_new_voxel);
        self.dynamic_obstacles
            .retain(|point| is_new_voxel(point) && !depth_image.is_free_space(point));
        self.dynamic_obstacles.extend(&dynamic_points);
        dynamic_points
    }

    /// Returns the points that lie in free space, and the samples that lie in unknown cells.
    fn classify_samples(
        &self,
        depth_image: &PosedDepthImage,
        robot: &CollisionModel,
        expected_motion: ExpectedMotion,
    ) -> (Vec<Point>, Vec<DepthSample>) {
        let max_depth_mm = get_max_range_mm(robot.mount) as f32;
        let free_radius_mm =
            MIN_FREE_RADIUS_MM.max(FREE_RADIUS_SWAY_FACTOR * expected_motion.ambient_sway_mm);
        let mut dynamic_points = Vec::new();
        let mut new_samples = Vec::new();
        for sample in depth_image.sample_points(depth_image.camera, SAMPLE_STRIDE_PX, max_depth_mm)
        {
            let point = sample.position;
            let state = self.get_state(locate_cell(&point));
            // Only a fixed camera measures depth on the robot.
            if state == CellState::Occupied
                || (robot.mount == Mount::Fixed && is_on_robot(robot, &point))
                || (expected_motion.is_pressing_branch
                    && is_in_tilted_branch_region(&point, &robot.tcp_position()))
            {
                continue;
            }
            if self.is_sphere_free(&point, free_radius_mm / CELL_SIZE_MM) {
                if sample.is_on_surface && !is_on_robot(robot, &point) {
                    dynamic_points.push(point);
                }
            } else if state == CellState::Unknown {
                new_samples.push(sample);
            }
        }
        (dynamic_points, new_samples)
    }

    /// Marks the cells of `samples` occupied, and keeps the first surface point of each.
    fn mark_occupied(&mut self, mut samples: Vec<DepthSample>, robot: &CollisionModel) {
        samples.sort_by_key(|sample| !sample.is_on_surface);
        for DepthSample { position, is_on_surface } in samples {
            let Some(index) = to_linear_index(locate_cell(&position)) else { continue };
            let previous = std::mem::replace(&mut self.cells[index], CellState::Occupied);
            if is_on_surface && previous == CellState::Unknown && !is_on_robot(robot, &position) {
                self.surfaces.push(position);
            }
        }
    }

    /// Whether all cells within `radius_cells` of `point` were observed free.
    fn is_sphere_free(&self, point: &Point, radius_cells: f64) -> bool {
        let [x, y, z] = locate_cell(point);
        let mut neighbours = NEIGHBOUR_OFFSETS
            .iter()
            .take_while(|(_, distance_cells)| *distance_cells <= radius_cells);
        neighbours.all(|&([dx, dy, dz], distance_cells)| {
            match self.get_state([x + dx, y + dy, z + dz]) {
                CellState::Free => true,
                CellState::Occupied => false,
                // A branch may sway out of unknown space.
                CellState::Unknown => {
                    let offset = Vector::new(dx as f64, dy as f64, dz as f64) * CELL_SIZE_MM;
                    distance_cells > radius_cells - UNKNOWN_SHELL_CELLS
                        || self.is_in_clear_radius(&(point + offset))
                }
            }
        })
    }

    /// Marks each unknown cell free whose centre is visible in `depth_image`, by projecting rows of cells.
    fn mark_free(&mut self, depth_image: &PosedDepthImage, mount: Mount, has_wire_search: bool) {
        let valid_depths_mm = MIN_RANGE_MM..get_max_range_mm(mount);
        let max_wire_depth_mm = wire_detector::get_max_detection_depth_mm(mount);
        self.is_searched_for_wires.resize(CELL_COUNTS[0] * CELL_COUNTS[2], false);
        let [x_range, y_range, z_range] = bound_frustum(depth_image, valid_depths_mm.end);
        for (x, z) in x_range.flat_map(|x| z_range.clone().map(move |z| (x, z))) {
            let row_index = x * CELL_COUNTS[2] + z;
            let row = &mut self.cells[row_index * CELL_COUNTS[1]..][y_range.clone()];
            let depths_mm = depth_image.trace_visible_depths(
                compute_cell_centre([x, y_range.start, z]),
                Vector::y() * CELL_SIZE_MM,
                CELL_SIZE_MM as f32 / 2.0,
            );
            let mut wire_cell_count = 0_u8;
            for (state, depth_mm) in row.iter_mut().zip(depths_mm) {
                let depth_mm =
                    depth_mm.map(f64::from).filter(|depth_mm| valid_depths_mm.contains(depth_mm));
                let Some(depth_mm) = depth_mm else { continue };
                if *state == CellState::Unknown {
                    *state = CellState::Free;
                }
                wire_cell_count =
                    wire_cell_count.saturating_add((depth_mm < max_wire_depth_mm).into());
            }
            self.is_searched_for_wires[row_index] |=
                has_wire_search && wire_cell_count >= MIN_WIRE_CELL_COUNT;
        }
    }
}

fn is_on_robot(robot: &CollisionModel, point: &Point) -> bool {
    robot.compute_clearance(point) <= SELF_FILTER_MARGIN_MM
}

/// The cell ranges along x, y and z that contain the image's free space, up to `max_depth_mm`.
fn bound_frustum(depth_image: &PosedDepthImage, max_depth_mm: f64) -> [Range<usize>; 3] {
    let PosedDepthImage { camera, intrinsics, .. } = depth_image;
    let max_free_depth_mm = depth_image.free_depth_mm.iter().copied().fold(0.0, f32::max);
    let depth_mm = f64::from(max_free_depth_mm.min(max_depth_mm as f32));
    let width = intrinsics.width as f64;
    let height = intrinsics.height as f64;
    let corners = [[0.0, 0.0], [width, 0.0], [0.0, height], [width, height]]
        .map(|pixel| camera.to_base(intrinsics.back_project(pixel, depth_mm)));
    let min_cell =
        locate_cell(&corners.iter().fold(camera.origin(), |min, corner| min.inf(corner)));
    let max_cell =
        locate_cell(&corners.iter().fold(camera.origin(), |max, corner| max.sup(corner)));
    std::array::from_fn(|axis| {
        let clamp_index = |index: isize| index.clamp(0, CELL_COUNTS[axis] as isize) as usize;
        clamp_index(min_cell[axis])..clamp_index(max_cell[axis] + 1)
    })
}

#[cfg(test)]
mod tests {
    use settings::Settings;

    use super::*;
    use crate::test_scenes::{create_depth_image, create_survey_robot};

    /// Integrates a wall at 400 mm with a central board at `board_depth_mm`. Returns the dynamic point count.
    fn integrate_board(grid: &mut OccupancyGrid, board_depth_mm: f32) -> usize {
        let depth_image = create_depth_image(|x, y| {
            let is_on_board = (140..200).contains(&x) && (50..100).contains(&y);
            if is_on_board { board_depth_mm } else { 400.0 }
        });
        grid.integrate(&depth_image, &create_survey_robot(), false, ExpectedMotion::default()).len()
    }

    fn create_grid() -> OccupancyGrid {
        OccupancyGrid::new(Settings::default().poses.clear_radius_mm)
    }

    #[test]
    fn only_space_in_front_of_a_wall_or_in_the_clear_radius_is_observed() {
        let mut grid = create_grid();
        integrate_board(&mut grid, 400.0);
        let is_observed = |x, y| grid.is_observed(&Point::new(x, y, 480.0));
        assert!(is_observed(550.0, 0.0), "in front of the wall");
        assert!(!is_observed(720.0, 0.0), "behind the wall");
        assert!(!is_observed(420.0, 300.0), "outside the frustum");
        assert!(is_observed(300.0, 200.0), "in the clear radius");
        assert!(grid.surfaces.len() > 1000);
        assert!(!grid.was_searched_for_wires(&Point::new(550.0, 0.0, 480.0)));
    }

    #[test]
    fn slowly_advancing_object_is_a_dynamic_obstacle_until_it_leaves() {
        let mut grid = create_grid();
        let detected_at_mm = (0..20_u8)
            .map(|step| 400.0 - 5.0 * f32::from(step))
            .find(|depth_mm| integrate_board(&mut grid, *depth_mm) > 0)
            .unwrap();
        assert!((350.0..385.0).contains(&detected_at_mm), "{detected_at_mm}");
        assert!(!grid.dynamic_obstacles.is_empty());
        integrate_board(&mut grid, 400.0);
        assert!(grid.dynamic_obstacles.is_empty());
    }

    #[test]
    fn object_in_the_first_frame_is_not_a_dynamic_obstacle() {
        let mut grid = create_grid();
        assert_eq!(integrate_board(&mut grid, 250.0), 0);
        assert_eq!(integrate_board(&mut grid, 245.0), 0);
    }
}
