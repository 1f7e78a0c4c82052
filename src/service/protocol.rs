//! The control socket's protocol: one request line of JSON, then one or more response lines.

use control::request::Request;
use control::status::Status;
use serde::{Deserialize, Serialize};

pub(super) const MAX_REQUEST_BYTES: usize = 4096;

/// The message that a client sends.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RpcRequest {
    /// The request for the controller. `None` only queries the status.
    pub request: Option<Request>,
    /// Delays the status until the task is complete. The requested motion is paused if the client
    /// disconnects before that.
    pub wait: bool,
    /// Sends another status at each change.
    pub watch: bool,
}

/// A message that the daemon sends.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RpcResponse {
    /// The request has been parsed.
    #[serde(rename = "heard")]
    Received,
    /// The controller has accepted the request, if any. The status may follow much later.
    #[serde(rename = "taken")]
    Accepted,
    /// The requested status.
    Status(Box<Status>),
    /// The request was refused, with the reason.
    Refused(String),
}
