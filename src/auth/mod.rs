//! API tokens: who is calling, and what their role and caps allow. Nothing here knows HTTP.

mod error;
mod identity;
mod secret;
mod token;
mod tokens;

pub use error::AuthError;
pub use identity::Identity;
pub use token::{Caps, Role, Token};
pub use tokens::Tokens;
