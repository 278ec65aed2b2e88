//! Which routes a listener serves, and where they start.

use crate::model::run::Dialect;

/// The path below which the API's routes lie.
pub const PREFIX: &str = "/api/v1";

/// The set of routes on one listener.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Surface {
    /// Every route. `sockets_port` is the port of the listener for sockets, if there is one.
    Api { sockets_port: Option<u16> },
    /// Only sockets and the embeddable terminal, for facing the internet.
    Sockets,
    /// No route of ours: every request goes to a learner's program.
    Previews,
    /// Only one foreign API.
    Dialect(Dialect),
}
