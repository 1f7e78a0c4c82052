//! The HTTP routes and their handlers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use control::request::Request;
use control::status::Status;
use geometry::{Joints, Robot};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::admission::{AdmissionControl, admit_request};
use super::auth::{AccessControl, enforce_access_control};
use super::telemetry::{Telemetry, TelemetrySample};
use crate::overlay::Overlay;
use crate::record::frame_cache::{CachedFrame, FrameCache};
use crate::record::history::{History, RecentHistory};
use crate::service::device_health::{is_nominal, list_components};
use crate::service::protocol::{MAX_REQUEST_BYTES, RpcResponse};
use crate::service::request_handler::RequestHandler;

/// A request other than a halt is refused if the view on which it was issued is older than this.
const MAX_VIEW_AGE_MS: u64 = 2000;

struct StaticAsset {
    path: &'static str,
    content_type: &'static str,
    body: &'static str,
}

const STATIC_ASSETS: [StaticAsset; 4] = [
    StaticAsset {
        path: "/",
        content_type: "text/html; charset=utf-8",
        body: include_str!("page/index.html"),
    },
    StaticAsset {
        path: "/page.css",
        content_type: "text/css",
        body: include_str!("page/page.css"),
    },
    StaticAsset {
        path: "/page.js",
        content_type: "text/javascript",
        body: include_str!("page/page.js"),
    },
    StaticAsset {
        path: "/draw.js",
        content_type: "text/javascript",
        body: include_str!("page/draw.js"),
    },
];

/// The state that all handlers share.
#[derive(Clone)]
pub(super) struct AppState {
    pub request_handler: RequestHandler,
    pub telemetry: Telemetry,
    pub frame_cache: FrameCache,
    pub recent_history: watch::Receiver<RecentHistory>,
}

impl AppState {
    /// Returns the current status without the dashboard's URL, which contains the token.
    fn get_status(&self) -> Status {
        // The borrow blocks the control loop's next update, so it ends with the clone.
        let status = self.request_handler.controller.subscribe_status().borrow().clone();
        Status { dashboard: None, ..self.request_handler.add_daemon_fields(status) }
    }

    fn get_view_version(&self, sample: &TelemetrySample) -> ViewVersion {
        ViewVersion {
            clock_ms: sample.timestamp.as_millis() as u64,
            halt_count: self.request_handler.halt_count.load(Relaxed),
        }
    }
}

pub(super) fn build_router(access_control: AccessControl, state: AppState) -> Router {
    let mut router = Router::new();
    for StaticAsset { path, content_type, body } in STATIC_ASSETS {
        let serve_asset = move || async move { ([(header::CONTENT_TYPE, content_type)], body) };
        router = router.route(path, get(serve_asset));
    }
    let serve_color = |state, time| serve_frame(state, time, CachedFrame::get_color_jpeg);
    let serve_depth = |state, time| serve_frame(state, time, CachedFrame::get_depth_jpeg);
    let access_control = Arc::new(access_control);
    let admission = Arc::new(AdmissionControl::new(access_control.clone()));
    router
        .route("/metrics", get(serve_metrics))
        .route("/api/call", post(handle_api_request))
        .route("/api/view", get(serve_view))
        .route("/api/colour/{exposed_at_ms}", get(serve_color))
        .route("/api/depth/{exposed_at_ms}", get(serve_depth))
        .route("/api/thumbnail/{attempt_id}", get(serve_thumbnail))
        .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
        .layer(middleware::from_fn_with_state(access_control, enforce_access_control))
        .layer(middleware::from_fn_with_state(admission, admit_request))
        .with_state(state)
}

async fn serve_metrics(State(state): State<AppState>) -> Response {
    match state.telemetry.metrics.encode_text(&state.get_status()) {
        Ok(text) => ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

/// The body of `POST /api/call`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ApiRequest {
    request: Request,
    /// The version of the view that was displayed when the operator issued the request.
    #[serde(rename = "seen")]
    view_version: Option<ViewVersion>,
}

/// Identifies a view, so that a delayed request can be detected.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct ViewVersion {
    /// The controller time.
    clock_ms: u64,
    /// The number of stop and pause requests so far.
    #[serde(rename = "halts")]
    halt_count: u32,
}

impl ViewVersion {
    /// Whether this version is too old, or a halt has been requested since.
    fn is_stale(self, current: Self) -> bool {
        current.clock_ms.abs_diff(self.clock_ms) > MAX_VIEW_AGE_MS
            || current.halt_count != self.halt_count
    }
}

async fn handle_api_request(
    State(state): State<AppState>,
    Json(ApiRequest { request, view_version }): Json<ApiRequest>,
) -> Response {
    let current_version = state.get_view_version(&state.telemetry.latest_sample());
    let is_stale = view_version.is_some_and(|version| version.is_stale(current_version));
    let result = if is_stale && !request.is_halt_request() {
        Err(format!(
            "the request arrived too late: over {MAX_VIEW_AGE_MS} ms after its view, or after a \
             stop or pause; check the robot, and send it again"
        ))
    } else {
        state.request_handler.handle_request(request).await
    };
    match result {
        Ok(()) => Json(RpcResponse::Status(Box::new(state.get_status()))).into_response(),
        Err(reason) => (StatusCode::CONFLICT, Json(RpcResponse::Refused(reason))).into_response(),
    }
}

/// The response to `GET /api/view`.
#[derive(Serialize)]
struct DashboardView {
    #[serde(rename = "moment")]
    version: ViewVersion,
    status: Status,
    /// Whether each entry of `status.devices`, and `status.records`, needs no action.
    device_ok: BTreeMap<String, bool>,
    joints: Option<Joints>,
    /// The end points of the arm's links, from the shoulder to the tool centre point.
    skeleton_mm: Vec<[f64; 3]>,
    force_n: Vec<f32>,
    /// The newest frame's exposure time in milliseconds, and its overlay.
    #[serde(rename = "picture")]
    frame: Option<(u128, Overlay)>,
    #[serde(flatten)]
    recent_history: RecentHistory,
}

async fn serve_view(State(state): State<AppState>) -> Json<DashboardView> {
    let frame_cache = &state.frame_cache;
    frame_cache.register_viewer();
    let sample = state.telemetry.latest_sample();
    let status = state.get_status();
    let mut frames = frame_cache.get_frames();
    // The newest frame may not have a camera pose yet. Without one, its labels would flicker.
    if sample.joints.is_some() && frames.len() > 1 {
        frames.pop_if(|cached| frame_cache.get_camera_pose(cached).is_none());
    }
    let frame = frames.last().map(|cached| {
        (cached.frame.exposed_at.as_millis(), frame_cache.build_overlay(cached, &status))
    });
    let device_ok = list_components(&status)
        .map(|(name, health)| (name.replace(' ', "_"), is_nominal(health)))
        .collect();
    let skeleton_mm = sample.joints.map(|joints| compute_skeleton_mm(&frame_cache.robot, &joints));
    Json(DashboardView {
        version: state.get_view_version(&sample),
        status,
        device_ok,
        joints: sample.joints,
        skeleton_mm: skeleton_mm.unwrap_or_default(),
        force_n: sample.force_history_n.into(),
        frame,
        recent_history: state.recent_history.borrow().clone(),
    })
}

fn compute_skeleton_mm(robot: &Robot, joints: &Joints) -> Vec<[f64; 3]> {
    let model = robot.build_collision_model(joints);
    let points = model.link_segments().flatten().chain([model.tcp_position()]);
    points.map(|point| point.map(f64::round).into()).collect()
}

/// Runs `load_jpeg` on a low-priority blocking thread. `None` becomes 404.
async fn serve_jpeg(load_jpeg: impl FnOnce() -> Option<Vec<u8>> + Send + 'static) -> Response {
    match tokio::task::spawn_blocking(load_jpeg).await {
        Ok(Some(jpeg)) => ([(header::CONTENT_TYPE, "image/jpeg")], jpeg).into_response(),
        Ok(None) | Err(_) => StatusCode::NOT_FOUND.into_response(),
    }
}

async fn serve_frame(
    State(state): State<AppState>,
    Path(exposed_at_ms): Path<u64>,
    get_jpeg: fn(&CachedFrame) -> &[u8],
) -> Response {
    serve_jpeg(move || {
        let frames = state.frame_cache.get_frames();
        let cached = frames
            .iter()
            .find(|cached| cached.frame.exposed_at.as_millis() == u128::from(exposed_at_ms))?;
        Some(get_jpeg(cached).to_vec())
    })
    .await
}

async fn serve_thumbnail(State(state): State<AppState>, Path(attempt_id): Path<i64>) -> Response {
    serve_jpeg(move || {
        let history = History::open_read_only(&state.request_handler.state_directory).ok()?;
        history.read_thumbnail(attempt_id).ok()?
    })
    .await
}
