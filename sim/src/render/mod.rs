//! A CPU renderer of RGB-D frames.
//!
//! The passes are rasterisation to a visibility buffer, the stereo depth model, deferred shading,
//! motion blur and sensor noise.

mod illumination;
mod image_sensor;
mod lighting;
mod mesh;
mod models;
mod noise_texture;
mod rasterizer;
mod scene;
mod shader;
mod shadow_map;
mod snapshot;
mod stereo;
mod view;

pub use mesh::Mesh;
pub use models::build_target_mesh;
pub use scene::RenderScene;
pub use snapshot::SceneSnapshot;
