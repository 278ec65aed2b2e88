//! The result of checking a request's field, and the names of nested fields.

use crate::model::InvalidField;

pub(super) type Checked<T> = Result<T, InvalidField>;

/// Makes `error` name its field as part of the item `index` of `list`.
pub(super) fn within(list: &str, index: usize, error: InvalidField) -> InvalidField {
    inside(&format!("{list}[{index}]"), error)
}

/// Makes `error` name its field as part of `object`.
pub(super) fn inside(object: &str, error: InvalidField) -> InvalidField {
    InvalidField::new(format!("{object}.{}", error.field), error.problem)
}
