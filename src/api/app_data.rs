//! Access to what `listener.rs` gives every worker, for code that is not a handler.

use actix_web::{HttpRequest, web};

/// Returns the application's shared value of type `T`.
pub fn app_data<T: 'static>(request: &HttpRequest) -> &web::Data<T> {
    request.app_data().expect("the application holds its shared state")
}
