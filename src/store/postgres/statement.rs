//! A statement with its parameters, as a value that can wait in a queue and be sent again.

use std::{borrow::Cow, error::Error};

use bytes::BytesMut;
use tokio_postgres::{
    Row,
    types::{IsNull, ToSql, Type, to_sql_checked},
};

use crate::store::binary::Binary;

/// Makes a [`Statement`]: `sql!("SELECT body FROM jobs WHERE seq = $1", seq)`.
macro_rules! sql {
    ($text:expr $(, $value:expr)* $(,)?) => {
        $crate::store::postgres::Statement { text: $text.into(), values: vec![$(Box::new($value)),*] }
    };
}
pub(crate) use sql;

/// SQL, and the values of `$1`, `$2` and so on.
pub struct Statement {
    pub text: Cow<'static, str>,
    pub values: Vec<Box<dyn ToSql + Send + Sync>>,
}

impl Statement {
    /// Appends `text` with its `?` replaced by a new parameter that has `value`.
    pub fn push(&mut self, text: &str, value: impl ToSql + Send + Sync + 'static) {
        self.values.push(Box::new(value));
        self.text.to_mut().push_str(&text.replace('?', &format!("${}", self.values.len())));
    }

    pub(super) fn parameters(&self) -> Vec<&(dyn ToSql + Sync)> {
        self.values.iter().map(|value| &**value as _).collect()
    }
}

/// Users' text as a parameter. Its columns are `bytea`, since `text` cannot hold NUL.
pub fn bytea(text: Option<impl Into<String>>) -> Option<Vec<u8>> {
    text.map(|text| text.into().into_bytes())
}

/// Reads what `bytea` stored.
pub fn text_of(row: &Row, column: &str) -> Option<String> {
    row.get::<_, Option<&[u8]>>(column).map(|bytes| String::from_utf8_lossy(bytes).into_owned())
}

impl ToSql for Binary {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        <&[u8] as ToSql>::to_sql(&&*self.0, kind, out)
    }

    fn accepts(kind: &Type) -> bool {
        *kind == Type::BYTEA
    }

    to_sql_checked!();
}
